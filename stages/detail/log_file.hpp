#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <millrace/base/detail/file_io.hpp>

namespace millrace::detail {

/// A file that grows by whole lines. Those that the disk refuses wait in memory.
class LogFile {
 public:
  explicit LogFile(std::filesystem::path path);

  void add(std::string_view text) { waiting_ += text; }
  std::size_t waiting_bytes() const { return waiting_.size(); }
  /// With `to_disk`, it waits until the lines would survive a power cut. Throws `WriteError`.
  void flush(bool to_disk);
  /// Replaces all of the file in one step. Nothing may be waiting.
  void replace(std::string_view text);

 private:
  void open_at_end();

  std::filesystem::path path_;
  FileDescriptor file_;
  std::uint64_t size_ = 0;
  std::string waiting_;
};

}  // namespace millrace::detail
