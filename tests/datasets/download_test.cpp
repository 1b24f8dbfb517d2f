#include <array>
#include <csignal>
#include <ctime>
#include <set>
#include <utility>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <millrace/datasets/mnist.hpp>
#include <millrace/datasets/net/retry.hpp>

#include "datasets/helpers.hpp"
#include "datasets/loopback_server.hpp"
#include "datasets/retry_pauses.hpp"
#include "datasets/sample_download.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;
using Paths = std::vector<std::string>;
using Offsets = std::vector<std::size_t>;

const std::string sample_path = "/set/a.bin";

Reply sample_reply(std::size_t cut_after = std::string::npos) {
  return {.body = sample_body(), .cut_after = cut_after, .has_ranges = true};
}

Reply busy_reply(const std::string& header) {
  return {.status = 429, .headers = header + "\r\n"};
}

/// An empty cache, and a mirror of our own in place of every other server.
struct Mirror {
  ScratchFolder cache;
  LoopbackServer server;
  ScopedVariable cache_variable{"MILLRACE_CACHE", cache.path()};
  ScopedVariable mirror_variable{"MILLRACE_MIRROR", server.url()};
  ScopedVariable online{"MILLRACE_OFFLINE", std::nullopt};
  ScopedVariable no_proxy{"no_proxy", "*"};
  Notices notices;
  RetryPauses pauses;
  Download download = sample_download();
  fs::path file = cache / "set/a.bin";

  std::set<std::string> cached_names() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(cache / "set"))
      names.insert(entry.path().filename());
    names.erase(".failed");
    return names;
  }
  void check_complete() const {
    CHECK(cached_names() == std::set<std::string>{"a.bin"});
    CHECK((read_text(file) == sample_body()));
  }
  void check_fails(const std::vector<std::string>& parts) const {
    check_refused<DownloadError>([&] { fetch(download); }, parts);
  }
};

/// Another process that fetches the sample download.
class Process {
 public:
  Process() {
    REQUIRE(pipe2(pipe_.data(), O_CLOEXEC) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, pipe_[1], STDERR_FILENO);
    std::string program = FETCH_PROCESS;
    std::array<char*, 2> arguments{program.data(), nullptr};
    REQUIRE(posix_spawn(&id_, program.c_str(), &actions, nullptr, arguments.data(), environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(pipe_[1]);
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    if (id_ > 0 && kill(id_, SIGKILL) == 0) finish();
    close(pipe_[0]);
  }

  std::string next_notice() {
    std::string line;
    for (char letter = 0; read(pipe_[0], &letter, 1) == 1 && letter != '\n';) line += letter;
    return line;
  }
  int finish() {
    int status = -1;
    waitpid(std::exchange(id_, 0), &status, 0);
    return status;
  }

 private:
  pid_t id_ = 0;
  std::array<int, 2> pipe_{};
};

TEST_CASE_METHOD(Mirror, "a file is downloaded once, and again if it is damaged") {
  server.serve("/set/a.bin", {.body = sample_body()});
  CHECK(fetch(download) == cache / "set");
  CHECK(notices.mention("downloading"));
  fetch(download);
  CHECK(server.requests() == Paths{"/set/a.bin"});
  check_complete();

  write_text(file, std::string(1'000'000, 'b'));
  fetch(download);
  CHECK(notices.mention("fails its checksum"));
  check_complete();
}

TEST_CASE_METHOD(Mirror, "a mirror may hold the files directly, and may redirect") {
  server.serve("/a.bin", {.body = "moved", .status = 302, .location = "/elsewhere"});
  server.serve("/elsewhere", {.body = sample_body()});
  server.serve("/b.txt", {.body = "abc"});
  download.files.push_back({"b.txt", "md5:900150983CD24FB0D6963F7D28E17F72", 100});
  const ScopedVariable with_slash("MILLRACE_MIRROR", server.url() + "/");
  fetch(download);
  CHECK(server.requests() == Paths{"/set/a.bin", "/a.bin", "/elsewhere", "/b.txt"});
  CHECK(cached_names() == std::set<std::string>{"a.bin", "b.txt"});
}

TEST_CASE_METHOD(Mirror, "a mirror replaces the other servers wholly") {
  LoopbackServer other;
  other.serve("/a.bin", {.body = sample_body()});
  download.servers = {other.url()};
  check_fails({server.url() + "/set/a.bin: HTTP 404", "MILLRACE_MIRROR"});
  CHECK(other.requests().empty());
}

TEST_CASE_METHOD(Mirror, "a permanent failure gives its cause, is not retried and leaves nothing") {
  const std::vector<std::pair<Reply, std::string>> cases{
      {{.body = "<html>log in</html>"}, "wrong checksum"},
      {{.body = sample_body() + "a"}, "longer than"},
      {{.body = sample_body(), .status = 403}, "HTTP 403"},
      {{.body = sample_body(), .status = 206}, "HTTP 206"},
      {{.status = 501}, "HTTP 501"},
      {{.status = 302, .location = "/set/a.bin"}, "redirects"}};
  for (const auto& [reply, cause] : cases) {
    server.serve("/set/a.bin", reply);
    check_fails({"a.bin", cause});
    CHECK(cached_names().empty());
  }
  CHECK(pauses.seconds.empty());
}

TEST_CASE_METHOD(Mirror, "a failure that may pass is retried after pauses that double") {
  server.serve(sample_path, sample_reply());
  server.serve_first(sample_path, {{.status = 408},
                                   {.status = 429},
                                   {.status = 500},
                                   {.status = 502},
                                   {.status = 504},
                                   {.hang_up = true}});
  fetch(download);
  check_complete();
  CHECK(pauses.are({1, 2, 4, 8, 16, 32}));
  CHECK(notices.mention("a.bin: HTTP 429; trying again in 2 s (retry 2 of 6)"));
}

TEST_CASE_METHOD(Mirror, "a server that keeps failing is given up after MILLRACE_RETRIES") {
  server.serve(sample_path, {.status = 503});
  check_fails({"HTTP 503, after 7 tries"});
  CHECK(server.requests() == Paths(7, sample_path));
  const ScopedVariable none("MILLRACE_RETRIES", "0");
  check_fails({"HTTP 503)"});
  CHECK(server.requests().size() == 8);
  const ScopedVariable wrong("MILLRACE_RETRIES", "many");
  check_refused([&] { fetch(download); }, {"MILLRACE_RETRIES is 'many'"});
}

TEST_CASE_METHOD(Mirror, "Retry-After is honoured in each form, up to ten minutes") {
  server.serve(sample_path, sample_reply());
  server.serve_first(sample_path, {busy_reply("Retry-After: 90"), busy_reply("Retry-After: soon"),
                                   busy_reply(R"(RateLimit: "resolvers";r=0;t=55)"),
                                   busy_reply("Retry-After: Wed, 21 Oct 2015 07:28:00 GMT"),
                                   busy_reply("Retry-After: 601")});
  check_fails({"HTTP 429, with a request to wait 601 s"});
  CHECK(pauses.are({90, 2, 55, 8}));
  CHECK(server.requests() == Paths(5, sample_path));

  const std::time_t then = std::time(nullptr) + 500;
  std::array<char, 64> date{};
  std::strftime(date.data(), date.size(), "Retry-After: %a, %d %b %Y %T GMT", std::gmtime(&then));
  server.serve_first(sample_path, {busy_reply(date.data())});
  fetch(download);
  CHECK(pauses.seconds.back() >= then - std::time(nullptr) - 1);
  CHECK(pauses.seconds.back() <= 550);
}

TEST_CASE_METHOD(Mirror, "a cut transfer goes on where it ended, for as long as it gains") {
  const ScopedVariable one("MILLRACE_RETRIES", "1");
  server.serve(sample_path, sample_reply(300'000));
  Reply with_no_length = sample_reply(100'000);
  with_no_length.hides_length = true;
  server.serve_first(sample_path,
                     {with_no_length, {.status = 503}, sample_reply(100'000), {.status = 503}});
  fetch(download);
  check_complete();
  CHECK(server.offsets() == Offsets{0, 100'000, 100'000, 200'000, 200'000, 500'000, 800'000});
  CHECK(pauses.are({1, 1}));
}

TEST_CASE_METHOD(Mirror, "a transfer that stands still is resumed") {
  server.serve(sample_path, sample_reply());
  server.serve_first(sample_path, {{.body = "aa", .held = true}});
  download.stall_timeout = std::chrono::seconds(1);
  fetch(download);
  check_complete();
  CHECK(notices.mention("too slow"));
  CHECK(server.offsets() == Offsets{0, 1});
}

TEST_CASE_METHOD(Mirror, "a part that cannot be continued gives way to the whole file") {
  const Reply cut = sample_reply(1000);
  const std::vector<std::pair<std::vector<Reply>, Offsets>> cases{
      {{cut, {.body = sample_body()}}, {0, 1000}},
      {{cut, {.status = 416}}, {0, 1000, 0}},
      {{cut, {.body = "a", .status = 206, .headers = "Content-Range: bytes 7-7/9\r\n"}},
       {0, 1000, 0}},
      {{{.body = std::string(5000, 'b'), .cut_after = 1000}}, {0, 1000, 0}},
      // This part is whole, as after a kill just before the renaming.
      {{{.body = sample_body() + "a", .cut_after = 1'000'000}}, {0, 1'000'000}}};
  for (const auto& [replies, offsets] : cases) {
    LoopbackServer fresh;
    const ScopedVariable mirror("MILLRACE_MIRROR", fresh.url());
    fresh.serve(sample_path, sample_reply());
    fresh.serve_first(sample_path, replies);
    fs::remove(file);
    fetch(download);
    check_complete();
    CHECK(fresh.offsets() == offsets);
  }
  CHECK(pauses.seconds.empty());
}

TEST_CASE_METHOD(Mirror, "a server that never gets further does not count as progress") {
  server.serve(sample_path, {.body = sample_body(), .cut_after = 1234});
  check_fails({"cut off after 1234 bytes, after 7 tries"});
  server.serve(sample_path,
               {.body = std::string(2000, 'b'), .cut_after = 1500, .has_ranges = true});
  check_fails({"a.bin"});
  CHECK_FALSE(fs::exists(file));
}

TEST_CASE_METHOD(Mirror, "a part outlasts a failure and a login page, and another server ends it") {
  LoopbackServer other;
  const ScopedVariable no_mirror("MILLRACE_MIRROR", std::nullopt);
  download.servers = {server.url()};
  server.serve("/a.bin", {.body = "<html>", .headers = "Content-Type: text/html\r\n"});
  server.serve_first("/a.bin", {sample_reply(1000)});
  check_fails({"a web page"});
  server.serve("/a.bin", busy_reply("Retry-After: 100"));
  other.serve("/a.bin", sample_reply());
  download.servers = {server.url(), other.url()};
  fetch(download);
  check_complete();
  CHECK(other.offsets() == Offsets{1000});
  CHECK(pauses.seconds.empty());
}

TEST_CASE_METHOD(Mirror, "a mirror's password stays out of messages") {
  const ScopedVariable with_password("MILLRACE_MIRROR",
                                     "http://me:secret@" + server.url().substr(7));
  check_fails({"(" + server.url() + "/set/a.bin: HTTP 404"});
}

TEST_CASE_METHOD(Mirror, "offline, only the cache is used") {
  server.serve("/set/a.bin", {.body = sample_body()});
  const ScopedVariable offline("MILLRACE_OFFLINE", "1");
  check_fails({"is missing", "MILLRACE_OFFLINE"});
  write_text(file, "damaged");
  check_fails({"fails its checksum", "MILLRACE_OFFLINE"});
  write_text(file, sample_body());
  CHECK(fetch(download) == cache / "set");
  CHECK(server.requests().empty());
}

TEST_CASE_METHOD(Mirror, "only the want of a network is reported as that") {
  const auto lacks_network = [&] {
    try {
      fetch(download);
    } catch (const DownloadError& error) {
      return dynamic_cast<const NoNetworkError*>(&error) != nullptr;
    }
    FAIL("the download worked");
    return false;
  };
  const std::string closed = LoopbackServer().url();
  const ScopedVariable no_mirror("MILLRACE_MIRROR", std::nullopt);
  download.servers = {closed};
  CHECK(lacks_network());
  CHECK(pauses.seconds.empty());
  download.servers = {server.url(), closed};
  for (const Reply& reply :
       {Reply{.status = 503}, Reply{.body = "other"}, Reply{.hang_up = true}}) {
    server.serve("/a.bin", reply);
    CHECK_FALSE(lacks_network());
  }
  const ScopedVariable offline("MILLRACE_OFFLINE", "1");
  CHECK(lacks_network());
  write_text(file, "damaged");
  CHECK_FALSE(lacks_network());
}

TEST_CASE_METHOD(Mirror, "a cache that cannot be written is a download error") {
  write_text(cache / "set", "a file in the way");
  check_fails({"cannot write", "MILLRACE_CACHE"});
  CHECK(server.requests().empty());
}

TEST_CASE_METHOD(Mirror, "two processes at once download once") {
  server.serve("/set/a.bin", {.body = sample_body(), .held = true});
  Process first;
  server.wait_for_requests(1);
  Process second;
  CHECK(second.next_notice().starts_with("Waiting"));
  CHECK_FALSE(fs::exists(file));
  server.release();
  CHECK(first.finish() == 0);
  CHECK(second.finish() == 0);
  CHECK(server.requests().size() == 1);
  check_complete();
}

TEST_CASE_METHOD(Mirror, "a killed process leaves no lock in the way") {
  server.serve("/set/a.bin", {.body = sample_body(), .held = true});
  {
    const Process killed;
    server.wait_for_requests(1);
  }
  CHECK_FALSE(fs::exists(file));
  server.release();
  fetch(download);
  CHECK_FALSE(notices.mention("Waiting"));
  check_complete();
}

TEST_CASE_METHOD(Mirror, "another host's lock holds, until that host fails or has long been gone") {
  server.serve(sample_path, sample_reply());
  const fs::path claim = cache / "set/.claim";
  write_text(claim, "1 another-host");
  Process waiting;
  CHECK(waiting.next_notice().starts_with("Waiting"));
  CHECK(server.requests().empty());
  write_text(cache / "set/.failed", "2 a-third-host");
  CHECK(waiting.finish() == 0);

  fs::remove(file);
  fs::last_write_time(claim, fs::last_write_time(claim) - std::chrono::hours(3));
  fetch(download);
  CHECK_FALSE(notices.mention("Waiting"));
  check_complete();
}

TEST_CASE_METHOD(Mirror, "a process that stands still holds nobody up for long") {
  server.serve("/set/a.bin", {.body = sample_body(), .held = true});
  Process stuck;
  server.wait_for_requests(1);
  server.serve("/set/a.bin", {.body = sample_body()});
  // Zero is no limit to libcurl, and no patience with the lock.
  download.connect_timeout = download.stall_timeout = std::chrono::seconds(0);
  fetch(download);
  CHECK((read_text(file) == sample_body()));
  server.release();
  CHECK(stuck.finish() == 0);
  check_complete();
}

TEST_CASE_METHOD(Mirror, "MNIST comes from a mirror, if it is the real one") {
  server.serve("/mnist/train-images-idx3-ubyte.gz", {.body = gzipped(idx({1, 1, 1}, "x"))});
  check_refused<DownloadError>(fetch_mnist, {"wrong checksum"});
  for (const auto& entry : fs::directory_iterator(test_data("mnist"))) {
    server.serve("/mnist/" + entry.path().filename().string(), {.body = read_text(entry)});
  }
  CHECK(load_mnist(fetch_mnist(), Split::test)->size() == 10'000);
}

TEST_CASE("the cache folder follows the environment") {
  const ScopedVariable home("HOME", "/home/me");
  const auto folder = [](const char* own, const char* xdg) {
    const ScopedVariable first("MILLRACE_CACHE", own);
    const ScopedVariable second("XDG_CACHE_HOME", xdg);
    return cache_folder();
  };
  CHECK(folder("/own", "/xdg") == "/own");
  CHECK(folder("", "/xdg") == "/xdg/millrace");
  CHECK(folder("", "relative") == "/home/me/.cache/millrace");
  const ScopedVariable homeless("HOME", std::nullopt);
  CHECK_THROWS_AS(folder("", ""), DownloadError);
}

}  // namespace
}  // namespace millrace::testing
