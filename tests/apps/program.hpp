#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>
#include <sys/types.h>

#include "support/files.hpp"

namespace millrace::testing {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

struct Exit {
  int status = 0;  // 128 + N for a signal
  std::string out, err;
  std::int64_t peak_bytes = 0;

  /// Standard output, of a command that must have succeeded.
  Json json() const;
};

/// The real `millrace` program, in a scratch folder, offline and with an empty cache.
class Program {
 public:
  /// As NAME=VALUE; they are all that the program gets, and earlier ones win.
  Words environment;
  /// Another program that `mr::main` makes, in place of `millrace`.
  std::string path = MILLRACE_PROGRAM;
  bool has_one_cpu = false;
  /// Runs in the new process, just before the program. It may only make system calls.
  void (*prepare)() = nullptr;

  /// `command` is split at spaces, and `more` is added as it is.
  Exit operator()(const std::string& command, const Words& more = {}) const;
  pid_t start(const std::string& command, const Words& more = {}) const;
  /// Starts any program in the same way. The first word is its path.
  pid_t spawn(Words words) const;
  Exit wait_for(pid_t process) const;
  /// Fails if the process ends first.
  void wait_until(pid_t process, const std::function<bool()>& holds) const;
  void wait_until_it_says(pid_t process, const std::string& text) const;

  /// Trains into the run folder `out`, and returns the summary.
  Json train(const std::string& arguments, const std::string& out) const;
  /// Checks for status 2, one line that has `text`, and no new run folder.
  void check_refused(const std::string& command, const std::string& text) const;

  std::filesystem::path operator/(const std::filesystem::path& name) const {
    return folder_ / name;
  }
  std::string text_of(const std::string& name) const { return read_text(folder_ / name); }
  /// Checks that the steps count on from `resumed_at`.
  std::vector<double> losses(const std::string& out, int resumed_at = 0) const;

  /// Writes `count` drawn digits to train on and 100 to test on, in MNIST's format.
  void write_digits(const std::string& folder, int count) const;

 private:
  ScratchFolder folder_;
};

}  // namespace millrace::testing
