// All files of a model on the hub come from one revision.

#include "datasets/hub.hpp"

namespace millrace::testing {
namespace {

TEST_CASE_METHOD(Hub, "the first answer fixes the revision, even if it is a 404") {
  hub.commit("me/net.v1", "a1",
             {{index_name, two_shards}, {"a.safetensors", "1"}, {"b.safetensors", "1"}});
  CHECK_FALSE(fetch_hub_file_if_there("me/net.v1", "config.json"));
  hub.commit("me/net.v1", "b2", model_of("2", "2"));
  CHECK(read_text(fetch_weights().parent_path() / "b.safetensors") == "1");
  CHECK_FALSE(fetch_hub_file_if_there("me/net.v1", "config.json"));
  CHECK(hub.requests().size() == 5);
}

TEST_CASE_METHOD(Hub, "a proxy that names the commit only to HEAD gives one revision too") {
  hub.commit("me/net.v1", "b2", model_of("2", "2"));
  hub.commit("me/net.v1", "c3", model_of("3", "3"));
  hub.serve_first(files + "config.json", {{.body = "1"}});
  hub.serve(files + "config.json", {.head_headers = "X-Repo-Commit: b2\r\n"});
  CHECK(read_text(fetch_config()) == "2");
  CHECK(read_text(fetch_weights()) == "2");
}

TEST_CASE_METHOD(Hub, "a revision that cannot give a file is left only for one that agrees") {
  fill_theirs("a1", {{"config.json", "1"}});
  CHECK(read_text(fetch_config()) == "1");
  SECTION("it has only a pickle") {
    hub.commit("me/net.v1", "a1", {{"config.json", "1"}});
    hub.commit("me/net.v1", "b2", model_of("1", "2"));
    CHECK(read_text(fetch_weights()) == "2");
  }
  SECTION("the hub serves only its main branch") {
    hub.serve(address, {.body = "1", .headers = "X-Repo-Commit: a1\r\n"});
    CHECK(read_text(fetch_weights()) == "1");
  }
  SECTION("it is gone, and the config in use has changed") {
    hub.commit("me/net.v1", "b2", model_of("2", "2"));
    check_refused<DownloadError>(fetch_weights, {"config.json differs", "run the command again"});
    CHECK(read_text(fetch_config()) + read_text(fetch_weights()) == "22");
  }
}

TEST_CASE_METHOD(Hub, "downloads of no known revision are compared before others join them") {
  put_unpinned("model.safetensors", "abc");
  fill_theirs("a1", {{"model.safetensors", "old"}, {"config.json", "old"}});
  {
    const ScopedVariable offline("MILLRACE_OFFLINE", "1");
    CHECK(read_text(fetch_config()) == "old");
    CHECK(notices.mention("not of the same revision"));
  }
  const ScopedVariable later_run("HF_ENDPOINT", hub.url() + "/.");
  hub.commit("me/net.v1", "b2", model_of("2", "other"));
  check_refused<DownloadError>(fetch_config, {"cached model.safetensors is of another", "delete"});
  CHECK(read_text(file) == "abc");
  hub.commit("me/net.v1", "c3", model_of("3", ""));
  hub.serve("/me/net.v1/resolve/c3/model.safetensors",
            {.body = "unread", .headers = header("ETag", sha256)});
  CHECK(read_text(fetch_config()) == "3");
}

}  // namespace
}  // namespace millrace::testing
