#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/net/http.hpp>

namespace millrace::detail {

/// The first bytes of a download, in a hidden file beside `target`. Only one process ever appends
/// to it, and its name says which version of the content it holds. So however the process ends,
/// it leaves a part that another can continue.
class ResumableFile {
 public:
  /// With `takes_over`, which is for the holder of the folder's lock, it starts as the longest part
  /// that other processes have left, and the rest of those are removed.
  ResumableFile(std::filesystem::path target, bool takes_over);
  ResumableFile(const ResumableFile&) = delete;
  ResumableFile& operator=(const ResumableFile&) = delete;
  ~ResumableFile();

  const std::filesystem::path& target() const { return target_; }
  const std::filesystem::path& path() const { return path_; }
  std::int64_t size() const { return size_; }
  bool can_resume() const;
  bool is_of(const std::string& version) const;
  /// Whether another process has taken it for abandoned.
  bool is_lost() const;

  /// Empties it, for the content that `version` names. With no version it cannot be resumed.
  void start(const std::string& version);
  void append(std::span<const char> bytes);
  void discard();
  /// Makes it `target`, in one step.
  void publish();

 private:
  void choose_name(std::string version_digest);
  void open();
  void take_over();

  std::filesystem::path target_, path_;
  std::string prefix_, version_digest_;
  FileDescriptor file_;
  std::int64_t size_ = 0;
};

}  // namespace millrace::detail
