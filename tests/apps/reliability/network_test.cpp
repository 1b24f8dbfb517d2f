#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <map>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <millrace/models/gpt2_folder.hpp>

#include "apps/rhymes.hpp"
#include "datasets/loopback_server.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

/// From now on, this process's system call does nothing and sets errno to `error`; 0 is success.
void skip_system_call(unsigned number, unsigned error) {
  std::array<sock_filter, 4> code{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{code.size(), code.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
    _exit(126);
  }
}

void without_sleep() {
  skip_system_call(SYS_clock_nanosleep, 0);
}

void without_flock() {
  skip_system_call(SYS_flock, ENOSYS);
}

/// A hub with the GPT-2 me/tiny at the commit "a1". The folders "a1" and "b2" hold two versions of
/// it, of which no file fits the other.
class ModelOnHub : protected Rhymes {
 protected:
  using Files = std::map<std::string, std::string>;

  ModelOnHub() : first_(write_version("a1", 4)), second_(write_version("b2", 8)) {
    hub_.commit("me/tiny", "a1", first_);
    millrace_.environment = {"HF_ENDPOINT=" + hub_.url(), "MILLRACE_OFFLINE=0",
                             "HF_HOME=" + (millrace_ / "hf").string()};
  }

  Files write_version(const std::string& folder, std::int64_t width) const {
    const Gpt2Options sizes{
        .layers = 1, .heads = 1, .width = width, .context = 16, .vocabulary = 259};
    write_gpt2_folder(millrace_ / folder,
                      {{.options = sizes}, gpt2(sizes).parameters.initial_weights(1)});
    // As transformers lays it out.
    const std::string config = folder + "/config.json";
    write_text(millrace_ / config, Json::parse(millrace_.text_of(config)).dump(2));
    write_byte_tokenizer(folder);
    if (folder == "b2") {
      write_text(millrace_ / "b2/tokenizer_config.json",
                 R"({"add_bos_token": true, "bos_token": "<s>"})");
    }
    Files files;
    for (const fs::path& file : fs::directory_iterator(millrace_ / folder)) {
      files[file.filename()] = read_text(file);
    }
    return files;
  }

  /// All below `folder`, with the time of its last change.
  std::map<fs::path, fs::file_time_type> listing(const std::string& folder) const {
    std::map<fs::path, fs::file_time_type> times{{folder, last_write_time(millrace_ / folder)}};
    for (const auto& entry : fs::recursive_directory_iterator(millrace_ / folder)) {
      times[entry] = entry.last_write_time();
    }
    return times;
  }

  /// Checks that the model from the hub writes what `version` does. Returns standard error.
  std::string check_generates_as(const std::string& version) const {
    const Exit exit = millrace_(from_hub_);
    const Json generated = exit.json();
    CHECK(generated == millrace_(generate_ + version).json());
    return exit.err;
  }

  void check_second_run_asks_nothing(const std::string& version) const {
    const std::size_t asked = hub_.requests().size();
    check_generates_as(version);
    CHECK(hub_.requests().size() == asked);
  }

  /// Starts the program, and returns when it has the first half of the weights.
  pid_t start_held() {
    const std::string& body = first_.at("model.safetensors");
    hub_.serve_first(weights_, {{.body = body, .held = true, .headers = of_first_}});
    const pid_t process = millrace_.start(from_hub_);
    millrace_.wait_until(process, [&] {
      std::error_code error;
      for (const fs::path& file : fs::directory_iterator(millrace_ / "cache/hub/me/tiny", error)) {
        if (fs::file_size(file, error) == body.size() / 2) return true;
      }
      return false;
    });
    return process;
  }

  std::vector<std::size_t> offsets_of_weights() const {
    std::vector<std::size_t> offsets;
    for (std::size_t i = 0; i < hub_.requests().size(); ++i) {
      if (hub_.requests()[i] == weights_) offsets.push_back(hub_.offsets()[i]);
    }
    return offsets;
  }

  const std::string generate_ = "generate --devices cpu --prompt a --max-tokens 5 --json --from ";
  const std::string from_hub_ = generate_ + "hf:me/tiny";
  const std::string weights_ = "/me/tiny/resolve/a1/model.safetensors";
  const std::string of_first_ = "X-Repo-Commit: a1\r\n";
  Files first_, second_;
  LoopbackServer hub_;
};

TEST_CASE_METHOD(ModelOnHub, "a download backs off, honours Retry-After and resumes") {
  millrace_.prepare = without_sleep;
  hub_.serve_first(
      weights_,
      {{.status = 429, .headers = "Retry-After: 120\r\n"},
       {.status = 503},
       {.hang_up = true},
       {.body = first_.at("model.safetensors"), .cut_after = 1000, .headers = of_first_}});
  const std::string said = check_generates_as("a1");
  CHECK_THAT(said, ContainsSubstring("HTTP 429; trying again in 120 s") &&
                       ContainsSubstring("HTTP 503; trying again in 2 s") &&
                       ContainsSubstring("in 4 s"));
  CHECK(offsets_of_weights() == std::vector<std::size_t>{0, 0, 0, 0, 1000});
}

TEST_CASE_METHOD(ModelOnHub, "a hub that keeps failing is never read as a missing file") {
  millrace_.prepare = without_sleep;
  hub_.commit("me/tiny", "b2", second_);
  hub_.serve_first("/me/tiny/resolve/b2/tokenizer_config.json",
                   std::vector<Reply>(7, {.status = 429}));
  const Exit exit = millrace_(from_hub_);
  CHECK(exit.status == 1);
  CHECK_THAT(exit.err, ContainsSubstring("HTTP 429, after 7 tries"));
  check_generates_as("b2");
}

TEST_CASE_METHOD(ModelOnHub, "the next run resumes a killed download, with flock or without") {
  if (GENERATE(false, true)) millrace_.prepare = without_flock;
  const pid_t process = start_held();
  kill(process, SIGKILL);
  millrace_.wait_for(process);
  check_generates_as("a1");
  CHECK(offsets_of_weights() ==
        std::vector<std::size_t>{0, first_.at("model.safetensors").size() / 2});
  for (const auto& [file, time] : listing("cache")) {
    CHECK_THAT(file, !ContainsSubstring(".resume") && !ContainsSubstring(".claim"));
  }
}

TEST_CASE_METHOD(ModelOnHub, "a full disk is not retried, and costs no bytes that have come") {
  millrace_.prepare = [] {
    const rlimit limit{3000, 3000};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
  };
  const Exit exit = millrace_(from_hub_);
  CHECK(exit.status == 1);
  CHECK_THAT(exit.err, ContainsSubstring("set MILLRACE_CACHE to a writable folder with room"));
  millrace_.prepare = nullptr;
  check_generates_as("a1");
  CHECK(offsets_of_weights() == std::vector<std::size_t>{0, 3000});
}

TEST_CASE_METHOD(ModelOnHub, "a sweep downloads a model once, where flock does not work") {
  millrace_.prepare = without_flock;
  std::vector<pid_t> processes{start_held()};
  std::array<Program, 3> others;
  for (Program& other : others) {
    other.prepare = without_flock;
    other.environment = millrace_.environment;
    other.environment.push_back("MILLRACE_CACHE=" + (millrace_ / "cache").string());
    processes.push_back(other.start(from_hub_));
    other.wait_until_it_says(processes.back(), "Waiting for another process");
  }
  hub_.release();
  const Json expected = millrace_.wait_for(processes[0]).json();
  for (std::size_t i = 0; i < others.size(); ++i) {
    CHECK(others.at(i).wait_for(processes[i + 1]).json() == expected);
  }
  CHECK(offsets_of_weights().size() == 1);
}

TEST_CASE_METHOD(ModelOnHub, "a model's files come from one revision, however the branch moves") {
  SECTION("between requests") {
    hub_.serve_first("/me/tiny/resolve/main/config.json",
                     {{.body = first_.at("config.json"), .headers = of_first_}});
  }
  SECTION("between runs") {
    millrace_.train(tiny_gpt2 + " --tokenizer hf:me/tiny --max-steps 1", "run");
  }
  hub_.commit("me/tiny", "b2", second_);
  check_generates_as("a1");
  check_second_run_asks_nothing("a1");
  fs::remove_all(millrace_ / "cache/hub/me/tiny");
  check_generates_as("b2");
}

TEST_CASE_METHOD(ModelOnHub, "an export that is on the hub keeps its dialogues") {
  write_text(millrace_ / "talk.txt", "hi\nhello\n\nwhy?\nso\n\n");
  millrace_.train(tiny_gpt2 + " -d talk.txt --dialogues --val-split 0 --max-steps 1", "run");
  REQUIRE(millrace_("export --from run --to talk").status == 0);
  Files files;
  for (const fs::path& file : fs::directory_iterator(millrace_ / "talk")) {
    files[file.filename()] = read_text(file);
  }
  hub_.commit("me/talk", "c3", files);
  const std::string generate = "generate --json --max-tokens 1 --prompt hi --from ";
  CHECK(millrace_(generate + "hf:me/talk").json() == millrace_(generate + "run").json());
}

TEST_CASE_METHOD(ModelOnHub, "a 404 is remembered, also from a mirror or by the first release") {
  fs::create_directories(millrace_ / "cache/hub/me");
  SECTION("a mirror") {
    for (const auto& [name, body] : first_) hub_.serve("/hub/me/tiny/" + name, {body});
    millrace_.environment[0] = "MILLRACE_MIRROR=" + hub_.url();
    check_generates_as("a1");
  }
  SECTION("a hub that names no commits, and then has another address") {
    LoopbackServer plain;
    for (const auto& [name, body] : first_) plain.serve("/me/tiny/resolve/main/" + name, {body});
    millrace_.environment[0] = "HF_ENDPOINT=" + plain.url();
    check_generates_as("a1");
    millrace_.environment[0] = "HF_ENDPOINT=" + hub_.url();
  }
  SECTION("the first release") {
    const fs::path folder = millrace_ / "cache/hub/me/tiny";
    fs::copy(millrace_ / "a1", folder);
    for (const auto& [name, body] : first_) write_text(folder / ("." + name + ".checksum"), "\n");
    for (const std::string name :
         {"tokenizer", "tokenizer_config", "special_tokens_map", "added_tokens"}) {
      write_text(folder / ("." + name + ".json.absent"), "");
    }
  }
  check_second_run_asks_nothing("a1");
  millrace_.environment.clear();
  check_generates_as("a1");
}

TEST_CASE_METHOD(ModelOnHub, "Hugging Face's cache decides the revision, and is never written") {
  const fs::path theirs = millrace_ / "hf/hub/models--me--tiny";
  write_text(theirs / "refs/main", "a1");
  const std::string held = GENERATE("config.json", "model.safetensors");
  write_text(theirs / "snapshots/a1" / held, first_.at(held));
  hub_.commit("me/tiny", "b2", second_);
  const auto before = listing("hf/hub");
  if (GENERATE(false, true)) {
    millrace_.environment.push_back("MILLRACE_CACHE=" + (millrace_ / "hf").string());
  }
  check_generates_as("a1");
  check_second_run_asks_nothing("a1");
  for (const std::string& path : hub_.requests()) CHECK_FALSE(path.ends_with('/' + held));

  millrace_.environment.insert(millrace_.environment.begin(),
                               "MILLRACE_CACHE=" + (millrace_ / "hf/hub").string());
  millrace_.check_refused(from_hub_, "set MILLRACE_CACHE to a folder outside it");
  CHECK(listing("hf/hub") == before);
}

TEST_CASE("with no server to reach, drawn digits stand in with no retry") {
  Program millrace;
  millrace.environment = {"MILLRACE_OFFLINE=0", "MILLRACE_MIRROR=" + LoopbackServer().url()};
  CHECK(millrace.train("mnist --max-steps 1 --no-eval", "run").contains("warning"));
  CHECK_THAT(millrace.text_of("stderr"), !ContainsSubstring("trying again"));
}

}  // namespace
}  // namespace millrace::testing
