#include <array>
#include <csignal>
#include <set>
#include <utility>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <millrace/datasets/mnist.hpp>
#include <millrace/datasets/net/transfer.hpp>

#include "datasets/helpers.hpp"
#include "datasets/loopback_server.hpp"
#include "datasets/sample_download.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

/// An empty cache, and a mirror of our own in place of every other server.
struct Mirror {
  ScratchFolder cache;
  LoopbackServer server;
  ScopedVariable cache_variable{"MILLRACE_CACHE", cache.path()};
  ScopedVariable mirror_variable{"MILLRACE_MIRROR", server.url()};
  ScopedVariable online{"MILLRACE_OFFLINE", std::nullopt};
  ScopedVariable no_proxy{"no_proxy", "*"};
  Notices notices;
  Download download = sample_download();
  fs::path file = cache / "set/a.bin";

  std::set<std::string> cached_names() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(cache / "set"))
      names.insert(entry.path().filename());
    names.erase(".lock");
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

TEST_CASE_METHOD(Mirror, "a failed transfer gives its cause and leaves nothing") {
  const std::vector<std::pair<Reply, std::string>> cases{
      {{.body = "<html>log in</html>"}, "wrong checksum"},
      {{.body = sample_body(), .cut_after = 1234}, "cut off after 1234 bytes"},
      {{.body = sample_body() + "a"}, "longer than"},
      {{.body = sample_body(), .status = 500}, "HTTP 500"},
      {{.status = 302, .location = "/set/a.bin"}, "redirects"},
      {{.hang_up = true}, "Empty reply"}};
  for (const auto& [reply, cause] : cases) {
    server.serve("/set/a.bin", reply);
    check_fails({"a.bin", cause});
    CHECK(cached_names().empty());
  }
}

TEST_CASE_METHOD(Mirror, "a transfer that stands still is given up") {
  server.serve("/set/a.bin", {.body = "ab", .held = true});
  download.stall_timeout = std::chrono::seconds(1);
  check_fails({"too slow"});
  CHECK(server.requests().size() == 1);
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
      return dynamic_cast<const detail::NoNetworkError*>(&error) != nullptr;
    }
    FAIL("the download worked");
    return false;
  };
  const std::string closed = LoopbackServer().url();
  const ScopedVariable no_mirror("MILLRACE_MIRROR", std::nullopt);
  download.servers = {closed};
  CHECK(lacks_network());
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

TEST_CASE_METHOD(Mirror, "a killed process leaves no lock, and its part is cleared away") {
  server.serve("/set/a.bin", {.body = sample_body(), .held = true});
  {
    const Process killed;
    server.wait_for_requests(1);
  }
  CHECK(cached_names().size() == 1);
  CHECK_FALSE(fs::exists(file));
  server.release();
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
