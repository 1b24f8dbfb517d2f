#include <latch>
#include <mutex>
#include <thread>
#include <utility>

#include <catch2/generators/catch_generators.hpp>
#include <sys/wait.h>
#include <unistd.h>

#include <millrace/base/notice.hpp>
#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/net/fork_safe_mutex.hpp>
#include <millrace/datasets/net/get.hpp>

#include "datasets/helpers.hpp"
#include "datasets/retry_pauses.hpp"
#include "datasets/store/made_blocks.hpp"
#include "datasets/store/minio.hpp"
#include "datasets/store/objects.hpp"

namespace millrace::testing {
namespace {

struct WebServer {
  LoopbackServer server;
  S3Environment environment{server.url()};
  Notices notices;
  RetryPauses pauses;
  std::string content = made_content(1, 5000), address = server.url() + "/a.tar";
  Reply file{.body = content, .headers = "ETag: \"one\"\r\n", .has_ranges = true};

  WebServer() { server.serve("/a.tar", file); }

  detail::ObjectPtr open() const { return list_tars(address).at(0); }
  Reply cut_after(std::size_t bytes) const {
    Reply reply = file;
    reply.cut_after = bytes;
    return reply;
  }
  Reply wrong_range(const std::string& range) const {
    return {.body = content.substr(0, 100),
            .status = 206,
            .headers = file.headers + "Content-Range: bytes " + range + "\r\n"};
  }
  std::string with_password(const std::string& password) const {
    return std::string(address).insert(7, "me:" + password + '@');
  }
};

bool has_text(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

TEST_CASE_METHOD(WebServer, "a web object is read by ranges that are pinned to its version") {
  const auto object = open();
  CHECK(object->size() == 5000);
  CHECK(object->is_remote());
  CHECK(part_of(*object, 10, 90) == content.substr(10, 90));
  CHECK(has_text(server.last_request(), "Range: bytes=10-99\r\n"));
  CHECK(has_text(server.last_request(), "If-Match: \"one\"\r\n"));
  CHECK(streamed(*object) == content);

  server.serve("/empty.tar", {.has_ranges = true});
  CHECK(streamed(*list_tars(server.url() + "/empty.tar").at(0)).empty());
}

TEST_CASE_METHOD(WebServer,
                 "a list's sizes are asked side by side, and the first missing file is named") {
  server.serve("/t/", {.body = content, .held = true, .headers = file.headers, .has_ranges = true});
  server.serve("/t/00.tar", file);
  const std::jthread releaser([&] {
    server.wait_for_requests(21);
    server.release();
  });
  const ObjectNames names = listed_names(server.url() + "/t/{00..20}.tar", server.url());
  REQUIRE(names.size() == 21);
  CHECK(std::ranges::is_sorted(names));
  check_refused([&] { list_tars(server.url() + "/{a,b,c}.tar"); }, {"/b.tar: HTTP 404"});
}

TEST_CASE_METHOD(WebServer,
                 "a busy server and a dropped connection are retried from the byte reached") {
  const auto object = open();
  server.serve_first("/a.tar", {{.status = 503},
                                {.hang_up = true},
                                cut_after(1000),
                                cut_after(500),
                                {.status = 429, .headers = "Retry-After: 7\r\n"}});
  CHECK(streamed(*object) == content);
  CHECK(server.offsets() == std::vector<std::size_t>{0, 0, 0, 0, 1000, 1500, 1500});
  CHECK(pauses.are({1, 2, 7}));

  environment.set("MILLRACE_RETRIES", "2");
  server.serve("/a.tar", {.status = 503});
  check_refused<DownloadError>([&] { streamed(*object); }, {address, "HTTP 503, after 3 tries"});
  server.serve("/a.tar", {.status = 404});
  check_refused<DownloadError>([&] { streamed(*object); }, {address, "(HTTP 404)"});
}

TEST_CASE_METHOD(WebServer, "a stalled transfer goes on from the byte reached") {
  const auto object = open();
  server.serve_first(
      "/a.tar", {{.body = content, .held = true, .headers = file.headers, .has_ranges = true}});
  const auto before = std::exchange(detail::get_stall_timeout(), std::chrono::seconds(1));
  CHECK(part_of(*object, 0, 100) == content.substr(0, 100));
  detail::get_stall_timeout() = before;
  CHECK(server.offsets().back() == 50);
}

TEST_CASE_METHOD(WebServer, "no byte of another range is taken") {
  const auto object = open();
  const std::vector<Reply> wrong{{.body = content, .headers = file.headers},
                                 wrong_range("0-99/5000"),
                                 wrong_range("100-299/5000"),
                                 wrong_range("100-149/5000"),
                                 wrong_range("")};
  server.serve_first("/a.tar", wrong);
  CHECK(part_of(*object, 100, 100) == content.substr(100, 100));
  CHECK(pauses.seconds.size() == wrong.size());

  server.serve("/a.tar", wrong[0]);
  check_refused<DownloadError>([&] { part_of(*object, 100, 100); },
                               {address, "range with HTTP 200"});
  check_refused([&] { open(); }, {address, "range with HTTP 200", "download them"});
  server.serve("/a.tar", wrong[1]);
  check_refused<DownloadError>([&] { part_of(*object, 100, 100); }, {address, "another range"});
}

TEST_CASE_METHOD(WebServer,
                 "a web object that changes is named, though the server heeds no condition") {
  const auto [before, after] = GENERATE(
      table<std::string, std::string>({{"ETag: \"one\"\r\n", "ETag: \"two\"\r\n"},
                                       {"ETag: W/\"one\"\r\n", "ETag: W/\"two\"\r\n"},
                                       {"Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n",
                                        "Last-Modified: Tue, 02 Jan 2024 00:00:00 GMT\r\n"}}));
  file.headers = before;
  server.serve("/a.tar", file);
  const auto object = open();
  server.serve("/a.tar", {.body = made_content(2, 5000), .headers = after, .has_ranges = true});
  CHECK(open()->version() != object->version());
  server.serve_first("/a.tar", {cut_after(1000)});
  check_refused<Error>([&] { streamed(*object); }, {address, "changed while it was in use"});
  server.serve("/a.tar", {.body = content + "more", .headers = before, .has_ranges = true});
  check_refused<Error>([&] { streamed(*object); }, {address, "changed while it was in use"});
}

TEST_CASE_METHOD(WebServer,
                 "a redirect is followed without credentials, and again once its target expires") {
  LoopbackServer storage;
  storage.serve("/signed", file);
  server.serve("/a.tar", {.status = 302,
                          .location = storage.url() + "/signed",
                          .headers = "ETag: \"of the redirect\"\r\n"});
  if (GENERATE(true, false)) {
    address = with_password("hush");
  } else {
    environment.set("HF_ENDPOINT", server.url());
    environment.set("HF_TOKEN", "hush");
  }
  const auto object = open();
  CHECK(has_text(server.last_request(), "Authorization"));
  CHECK_FALSE(has_text(storage.last_request(), "Authorization"));
  CHECK(streamed(*object) == content);
  CHECK_FALSE(has_text(storage.last_request(), "Authorization"));
  CHECK(server.requests().size() == 1);

  storage.serve_first("/signed", {{.status = 403}});
  CHECK(streamed(*object) == content);
  CHECK(server.requests().size() == 2);
  CHECK(pauses.seconds.empty());

  list_tars(storage.url() + "/signed");
  CHECK_FALSE(has_text(storage.last_request(), "Authorization"));
}

TEST_CASE_METHOD(WebServer, "a password or a signature is in no name, version or message") {
  for (const char* query : {"id=1&X-Amz-Signature=hush", "id=1&X-Amz-Signature=new", "id=2"}) {
    server.serve(std::string("/a.tar?") + query, file);
  }
  const std::string secret = with_password("hush") + "?id=1&X-Amz-Signature=hush";
  const auto object = list_tars(secret).at(0);
  CHECK(object->name() == address);
  CHECK(object->version() == list_tars(address + "?id=1&X-Amz-Signature=new").at(0)->version());
  CHECK(object->version() != list_tars(address + "?id=2").at(0)->version());

  server.serve("/a.tar?id=1&X-Amz-Signature=hush", {.body = "hush", .status = GENERATE(403, 503)});
  for (const std::string& message :
       {failure_of([&] { streamed(*object); }), failure_of([&] { list_tars(secret); }),
        failure_of([&] { list_tars(with_password("hush/hush")); }),
        failure_of([&] { list_tars(secret + "{0..9999999}"); })}) {
    CAPTURE(message);
    CHECK(message.starts_with(address + ':'));
    CHECK_FALSE(has_text(message + notices.text() + object->version(), "hush"));
  }
}

TEST_CASE_METHOD(WebServer,
                 "a folder, a web page, no server and MILLRACE_OFFLINE are refused at once") {
  check_refused([&] { list_tars(server.url() + "/"); }, {"cannot be listed", "{000..146}"});
  server.serve("/a.tar",
               {.body = "<html>", .headers = "Content-Type: text/html\r\n", .has_ranges = true});
  check_refused([&] { open(); }, {address, "a web page"});
  const std::string closed = LoopbackServer().url() + "/a.tar";
  check_refused<NoNetworkError>([&] { list_tars(closed); }, {closed});
  environment.set("MILLRACE_OFFLINE", "1");
  check_refused<NoNetworkError>([&] { open(); }, {address, "MILLRACE_OFFLINE"});
  CHECK(server.requests().size() == 1);
  CHECK(pauses.seconds.empty());
}

TEST_CASE_METHOD(WebServer, "a cache's end waits neither for a slow fetch nor for a pause") {
  const ScratchFolder folder;
  environment.set("MILLRACE_CACHE", folder.path());
  const auto object = open();
  // Each would outlast the test's time limit.
  const auto before = std::exchange(detail::get_stall_timeout(), std::chrono::hours(1));
  detail::retry_sleep() = [](auto) { detail::sleep_or_cancel(std::chrono::hours(1)); };
  server.serve("/a.tar", GENERATE(true, false)
                             ? Reply{.status = 503}
                             : Reply{.body = content, .held = true, .has_ranges = true});
  auto cache = detail::cache_blocks(
      [&](std::int64_t) {
        return detail::BlockRecipe{.key = "a", .bytes = 5000, .produce = [&](const auto& sink) {
                                     object->stream(0, 5000, sink);
                                   }};
      },
      1 << 20, true);
  cache->prefetch(0);
  server.wait_for_requests(2);
  cache.reset();
  detail::get_stall_timeout() = before;
  CHECK(cached_bytes() < 100);
}

TEST_CASE_METHOD(WebServer, "a shard's login is for its own server alone") {
  const auto object = list_tars(with_password("hush")).at(0);
  CHECK(object->with_login(address) == with_password("hush"));
  CHECK(open()->with_login(address) == address);
  for (const std::string& other : {server.url() + "0/a.tar", std::string(address).insert(4, "s"),
                                   std::string("http://a.tar"), std::string("a.tar")}) {
    CHECK(object->with_login(other) == other);
  }
}

TEST_CASE_METHOD(WebServer, "a child reads and warns, whatever other threads held at the fork") {
  const auto object = open();
  std::latch are_held(2);
  std::latch has_forked(1);
  set_notice_handler([&](const std::string& message) {
    if (message != "parent") return;
    are_held.count_down();
    has_forked.wait();
  });
  const std::jthread warning([] { notice("parent"); });
  const std::jthread fetching([&] {
    const std::scoped_lock lock(detail::fork_safe_mutex());
    are_held.count_down();
    // The fork waits for this, however long it takes.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  });
  are_held.wait();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    notice("child");
    _exit(streamed(*object) == content ? 0 : 1);
  }
  has_forked.count_down();
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

}  // namespace
}  // namespace millrace::testing
