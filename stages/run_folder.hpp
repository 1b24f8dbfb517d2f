#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <utility>

namespace millrace {

/// Where a run keeps its files (see docs/reference/runs.md).
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path config() const { return path_ / "config.toml"; }
  std::filesystem::path steps() const { return path_ / "steps.jsonl"; }
  std::filesystem::path log() const { return path_ / "log.csv"; }
  std::filesystem::path summary() const { return path_ / "summary.json"; }
  std::filesystem::path report() const { return path_ / "report.html"; }
  std::filesystem::path trace() const { return path_ / "trace.json"; }
  std::filesystem::path best() const { return path_ / "best.h5"; }
  std::filesystem::path checkpoint(std::int64_t step) const;

  /// By step, without `best`. What is not seen to be Millrace's is left out, and so never pruned.
  std::map<std::int64_t, std::filesystem::path> checkpoints() const;

  /// Makes the folder, and keeps other runs out of it for as long as the result and the process
  /// live. Throws `InputError` if it cannot be written, or if another run has it. After a run was
  /// killed on another host, it waits a minute. Should another run take the folder over, every
  /// later write to it throws.
  [[nodiscard]] std::shared_ptr<void> lock() const;

  /// Removes the temporary files of a run that was killed. Needs the lock.
  void remove_leftovers() const;

 private:
  std::filesystem::path path_;
};

}  // namespace millrace
