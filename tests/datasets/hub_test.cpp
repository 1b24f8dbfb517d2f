#include "datasets/hub.hpp"

#include <future>
#include <tuple>

#include <millrace/base/notice.hpp>

namespace millrace::testing {
namespace {

TEST_CASE_METHOD(Hub, "a model's file is downloaded once, and again if it is damaged") {
  serve_from_storage({.body = "abc", .headers = header("ETag", other_hash)});
  CHECK(fetch_model() == file);
  CHECK(notices.mention("Downloading model.safetensors of me/net.v1"));
  CHECK(fetch_model() == file);
  CHECK(hub.requests().size() == 1);

  write_text(file, "abd");
  {
    const ScopedVariable offline("MILLRACE_OFFLINE", "1");
    check_refused<DownloadError>(fetch_model, {"fails its checksum"});
  }
  CHECK(read_text(fetch_model()) == "abc");
}

TEST_CASE_METHOD(Hub, "only the hub's own SHA-256 is taken for a checksum") {
  hub.serve(address, {.body = "abd", .headers = header("etag", sha256)});
  check_refused<DownloadError>(fetch_model, {"wrong checksum"});
  hub.serve(address, {.body = "abd", .headers = "ETag: W/\"" + sha256 + "\"\r\n"});
  check_refused<DownloadError>(fetch_model, {"wrong checksum"});

  hub.serve(address, {.status = 302, .location = storage.url() + "/blob"});
  storage.serve("/blob", {.body = "abc", .headers = header("ETag", other_hash)});
  CHECK(read_text(fetch_model()) == "abc");

  hub.serve("/me/net.v1/resolve/main/part/config.json",
            {.body = "{}", .headers = header("ETag", std::string(40, 'a'))});
  CHECK(read_text(fetch_hub_file("me/net.v1", "part/config.json")) == "{}");
}

TEST_CASE_METHOD(Hub, "a failed download from the hub gives its cause and leaves nothing") {
  const std::vector<std::pair<Reply, std::string>> cases{{{.body = "abd"}, "wrong checksum"},
                                                         {{.status = 503}, "HTTP 503"},
                                                         {{.status = 302}, "HTTP 302"}};
  for (const auto& [reply, cause] : cases) {
    serve_from_storage(reply);
    check_refused<DownloadError>(fetch_model, {cause, file.string()});
    check_nothing_is_left();
  }
  hub.serve(address, {.body = "<html>log in", .headers = "Content-Type: text/html\r\n"});
  check_refused<DownloadError>(fetch_model, {"a web page"});
  check_nothing_is_left();
}

TEST_CASE_METHOD(Hub, "the token goes to the hub and to no other server") {
  const ScopedVariable token("HF_TOKEN", "hf_secret\n");
  serve_from_storage({.body = "abc"});
  hub.serve("/me/renamed/resolve/main/model.safetensors", {.status = 307, .location = address});
  CHECK(read_text(fetch_hub_file("me/renamed", "model.safetensors")) == "abc");
  CHECK(hub.requests().back() == address);
  CHECK(hub.last_request().find("Authorization: Bearer hf_secret\r\n") != std::string::npos);
  CHECK(storage.requests().size() == 1);
  CHECK(storage.last_request().find("hf_secret") == std::string::npos);

  const ScopedVariable no_endpoint("HF_ENDPOINT", std::nullopt);
  check_refused<DownloadError>(fetch_model, {"HTTP 404", "MILLRACE_MIRROR"});
  storage.serve("/hub/me/net.v1/model.safetensors", {.body = "mirrored"});
  CHECK(read_text(fetch_model()) == "mirrored");
  CHECK(storage.last_request().find("hf_secret") == std::string::npos);
  CHECK_FALSE(notices.mention("hf_secret"));
}

TEST_CASE_METHOD(Hub, "the hub's refusals say what to do") {
  const std::vector<std::tuple<int, std::string, std::string, std::string>> cases{
      {401, "", "", "or set HF_TOKEN"},
      {401, "", "hf_old", "refuses HF_TOKEN"},
      {401, "GatedRepo", "", "accept its terms"},
      {403, "", "hf_mine", "accept its terms"},
      {404, "RepoNotFound", "", "no such model"},
      {404, "EntryNotFound", "", "choose a model that has it"}};
  for (const auto& [status, code, token, advice] : cases) {
    const ScopedVariable with_token("HF_TOKEN", token);
    hub.serve(address, {.status = status, .headers = "X-Error-Code: " + code + "\r\n"});
    check_refused(fetch_model, {"me/net.v1", "HTTP " + std::to_string(status), advice});
    check_nothing_is_left();
  }
}

TEST_CASE_METHOD(Hub, "offline, a model comes from the cache or not at all") {
  for (const char* variable : {"MILLRACE_OFFLINE", "HF_HUB_OFFLINE"}) {
    const ScopedVariable offline(variable, "1");
    check_refused<DownloadError>(fetch_model, {"is missing", variable});
    write_text(file, "copied here");
    CHECK(fetch_model() == file);
    fs::remove(file);
  }
  CHECK(hub.requests().empty());
}

TEST_CASE_METHOD(Hub, "Hugging Face's own cache is used where it lies") {
  const auto fill = [&](const std::string& cache) {
    const fs::path folder = home / cache / "models--me--net.v1";
    write_text(folder / "refs/main", "c0ffee");
    write_text(folder / "blobs/1", "abc");
    write_text(folder / "snapshots/0ld/model.safetensors", "stale");
    fs::create_directories(folder / "snapshots/c0ffee");
    fs::create_symlink("../../blobs/1", folder / "snapshots/c0ffee/model.safetensors");
    return folder / "snapshots/c0ffee/model.safetensors";
  };
  const auto check_found = [&](const std::string& cache) {
    const fs::path expected = fill(cache);
    CHECK(fetch_model() == expected);
  };
  check_found("theirs");
  const ScopedVariable no_cache("HF_HUB_CACHE", std::nullopt);
  const ScopedVariable no_old_name("HUGGINGFACE_HUB_CACHE", std::nullopt);
  const ScopedVariable no_hf_home("HF_HOME", std::nullopt);
  const ScopedVariable no_xdg("XDG_CACHE_HOME", std::nullopt);
  const ScopedVariable own_home("HOME", home.path());
  check_found(".cache/huggingface/hub");
  const ScopedVariable hf_home("HF_HOME", "~/hf");
  check_found("hf/hub");
  CHECK(hub.requests().empty());

  fs::remove(home / "hf/hub/models--me--net.v1/blobs/1");
  serve_from_storage({.body = "abc"});
  CHECK(fetch_model() == file);
}

TEST_CASE_METHOD(Hub, "only a 404 for the file means that it is absent") {
  for (const int status : {429, 500, 503}) {
    hub.serve(address, {.status = status});
    check_refused<DownloadError>(fetch_if_there, {"HTTP " + std::to_string(status)});
  }
  for (const int status : {401, 403}) {
    hub.serve(address, {.status = status});
    check_refused(fetch_if_there, {"HF_TOKEN"});
  }
  hub.serve(address, {.status = 404, .headers = "X-Error-Code: RepoNotFound\r\n"});
  check_refused(fetch_if_there, {"no such model"});
  serve_from_storage({.status = 404});
  check_refused(fetch_if_there, {"HTTP 404"});
  hub.serve(address, {.hang_up = true});
  check_refused<DownloadError>(fetch_if_there, {"cannot download"});
  CHECK_FALSE(fs::exists(file.parent_path() / ".model.safetensors.absent"));

  hub.serve(address, {.status = 404, .headers = "X-Error-Code: EntryNotFound\r\n"});
  CHECK_FALSE(fetch_if_there());
  hub.serve("/me/renamed/resolve/main/model.safetensors", {.status = 307, .location = address});
  CHECK_FALSE(fetch_hub_file_if_there("me/renamed", "model.safetensors"));
}

TEST_CASE_METHOD(Hub, "a mirror says that a file is absent, by HTTP or as a folder") {
  const ScopedVariable no_endpoint("HF_ENDPOINT", std::nullopt);
  CHECK_FALSE(fetch_if_there());
  const ScopedVariable folder("MILLRACE_MIRROR", "file://" + (home / "mirror").string());
  check_refused<DownloadError>(fetch_if_there, {"MILLRACE_MIRROR"});
  write_text(home / "mirror/hub/me/net.v1/config.json", "{}");
  CHECK_FALSE(fetch_if_there());
}

TEST_CASE_METHOD(Hub, "without a network, only a recorded absence is known") {
  const auto offline = [] {
    const ScopedVariable variable("MILLRACE_OFFLINE", "1");
    return fetch_if_there();
  };
  check_refused<NoNetworkError>(offline, {"MILLRACE_OFFLINE"});
  CHECK_FALSE(fetch_if_there());
  CHECK_FALSE(offline());
  hub.serve(address, {.body = "uploaded since"});
  CHECK(fetch_if_there() == file);
  fs::remove(file);
  check_refused<NoNetworkError>(offline, {"is missing"});

  const ScopedVariable later_run("HF_ENDPOINT", storage.url());
  write_text(home / "theirs/models--me--net.v1/refs/main", "c0ffee");
  write_text(home / "theirs/models--me--net.v1/.no_exist/0ld/model.safetensors", "");
  check_refused<NoNetworkError>(offline, {"is missing"});
  write_text(home / "theirs/models--me--net.v1/.no_exist/c0ffee/model.safetensors", "");
  CHECK_FALSE(offline());
}

TEST_CASE_METHOD(Hub, "only a hub that was never reached is no network, and is not retried") {
  const auto is_no_network = [] {
    try {
      fetch_model();
    } catch (const DownloadError& error) {
      return dynamic_cast<const NoNetworkError*>(&error) != nullptr;
    }
    throw Error("the download did not fail");
  };
  hub.serve(address, {.hang_up = true});
  CHECK_FALSE(is_no_network());
  std::optional<LoopbackServer> brief(std::in_place);
  const ScopedVariable gone("HF_ENDPOINT", brief->url());
  CHECK_FALSE(fetch_if_there());
  brief.reset();
  pauses.seconds.clear();
  CHECK_FALSE(is_no_network());
  CHECK(pauses.seconds.size() == 6);
  const ScopedVariable never_there("HF_ENDPOINT", LoopbackServer().url() + "/hub");
  CHECK(is_no_network());
  CHECK(pauses.seconds.size() == 6);
}

TEST_CASE_METHOD(Hub, "weights come as one file, or else as an index with all its shards") {
  check_refused(fetch_weights, {"model.safetensors", "HTTP 404"});
  hub.serve(files + index_name, {.body = two_shards});
  hub.serve(files + "a.safetensors", {.body = "first"});
  hub.serve(address, {.status = 429});
  check_refused<DownloadError>(fetch_weights, {"HTTP 429"});
  hub.serve(address, {.status = 404});
  check_refused(fetch_weights, {"b.safetensors", "HTTP 404"});
  hub.serve(files + "b.safetensors", {.body = "second"});
  const fs::path folder = file.parent_path();
  CHECK(fetch_weights() == folder / index_name);
  CHECK(read_text(folder / "a.safetensors") + read_text(folder / "b.safetensors") == "firstsecond");
  const std::size_t asked = hub.requests().size();
  CHECK(fetch_weights() == folder / index_name);
  CHECK(hub.requests().size() == asked);

  fs::remove_all(folder);
  hub.serve(address, {.body = "whole"});
  CHECK(fetch_weights() == file);
}

TEST_CASE_METHOD(Hub, "shards are taken from Hugging Face's cache only if all are there") {
  const fs::path snapshot = home / "theirs/models--me--net.v1/snapshots/c0ffee";
  write_text(home / "theirs/models--me--net.v1/refs/main", "c0ffee");
  for (const std::string& name :
       {index_name, std::string("a.safetensors"), std::string("b.safetensors")}) {
    write_text(snapshot / name, two_shards);
    hub.serve(files + name, {.body = two_shards});
  }
  CHECK(fetch_weights() == snapshot / index_name);
  fs::remove(snapshot / "b.safetensors");
  CHECK(fetch_weights() == file.parent_path() / index_name);
  CHECK(fs::exists(file.parent_path() / "a.safetensors"));
}

TEST_CASE_METHOD(Hub, "a download resumes through a redirect, only while the file is the same") {
  const auto version = [](const std::string& body, const std::string& validator, std::size_t cut) {
    return Reply{.body = body, .cut_after = cut, .headers = validator + "\r\n", .has_ranges = true};
  };
  const std::string monday = "Last-Modified: Mon, 05 Jan 2026 00:00:00 GMT";
  const std::vector<std::tuple<std::string, std::string, std::string, std::size_t>> cases{
      {"ETag: \"1\"", "ETag: \"1\"", "oldNEW", 3},
      {"ETag: \"1\"", "ETag: \"2\"", "NEWNEW", 0},
      {monday, monday, "oldNEW", 3},
      {"ETag: W/\"1\"", "ETag: W/\"1\"", "NEWNEW", 0},
      {"Server: plain", "Server: plain", "NEWNEW", 0}};
  hub.serve(address,
            {.status = 302, .location = storage.url() + "/blob", .headers = header("ETag", "0")});
  for (const auto& [first, second, expected, offset] : cases) {
    fs::remove(file);
    storage.serve_first("/blob", {version("oldold", first, 3)});
    storage.serve("/blob", version("NEWNEW", second, 6));
    CHECK(read_text(fetch_model()) == expected);
    CHECK(storage.offsets().back() == offset);
  }
  fs::remove(file);
  storage.serve_first("/blob", {version("abc", "ETag: \"node 1\"", 2)});
  serve_from_storage(version("abc", "ETag: \"node 2\"", 3));
  CHECK(read_text(fetch_model()) == "abc");
  CHECK(storage.offsets().back() == 2);
}

TEST_CASE_METHOD(Hub, "a 404 from a wrong address is not held against the right one") {
  write_text(file, "copied here");
  {
    const ScopedVariable wrong("HF_ENDPOINT", storage.url());
    for (int i = 0; i < 2; ++i) CHECK_FALSE(fetch_hub_file_if_there("me/net.v1", "config.json"));
    CHECK(storage.requests().size() == 1);
  }
  hub.commit("me/net.v1", "a1", model_of("1", "1"));
  CHECK(fetch_hub_file_if_there("me/net.v1", "config.json"));
}

TEST_CASE_METHOD(Hub, "an index names only files of its own folder") {
  for (const char* shard : {R"("../a")", R"("/a")", R"("b/a")", R"("..")", R"("")", "7"}) {
    fs::remove_all(home / "cache");
    hub.serve(files + index_name, {.body = std::string(R"({"weight_map": {"x": )") + shard + "}}"});
    check_refused(fetch_weights, {"in the same folder"});
    CHECK(hub.requests().back() == files + index_name);
  }
}

TEST_CASE_METHOD(Hub, "two callers at once both get the whole file") {
  const NoticeHandler before = set_notice_handler([](const std::string&) {});
  serve_from_storage({.body = "abc", .held = true});
  auto first = std::async(std::launch::async, fetch_model);
  storage.wait_for_requests(1);
  auto second = std::async(std::launch::async, fetch_model);
  CHECK_FALSE(fs::exists(file));
  storage.release();
  CHECK(read_text(first.get()) == "abc");
  CHECK(read_text(second.get()) == "abc");
  CHECK(storage.requests().size() == 1);
  set_notice_handler(before);
}

TEST_CASE_METHOD(Hub, "a name that is not OWNER/NAME is refused before any request") {
  for (const char* model : {"", "gpt2", "a/b/c", "/b", "a/", "../b", "a/..", "a/b?c", "a/b c"}) {
    check_refused([&] { fetch_hub_file(model, "model.safetensors"); }, {"OWNER/NAME"});
  }
  for (const char* name : {"", "../x", "/x", "a//b", ".lock", "x#y"}) {
    check_refused([&] { fetch_hub_file("a/b", name); }, {"does not name a file"});
  }
  CHECK(hub.requests().empty());
  CHECK_FALSE(fs::exists(home / "cache"));
}

}  // namespace
}  // namespace millrace::testing
