#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <iosfwd>
#include <span>
#include <string_view>

#include <millrace/base/error.hpp>

namespace millrace {

/// The next contents of a file. They go to a hidden file beside it, which `commit` puts in its
/// place in one step. Without that, the file stays as it was and the hidden one is removed: by the
/// destructor or, after a kill, by the file's next writer. Throws `WriteError`.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path file);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  const std::filesystem::path& path() const { return path_; }
  /// The hidden file, for a library that writes by name. The first write makes it.
  const std::filesystem::path& temporary() const { return temporary_; }

  void append(std::span<const char> bytes);
  void write_at(std::uint64_t offset, std::span<const std::byte> bytes);
  /// Sets the size. Where it can, a full disk refuses now, before the file has crowded others out.
  void allocate(std::uint64_t size);

  /// Returns once the contents and their name are on the disk.
  void commit();
  /// The same, unless the file exists: then it returns false.
  [[nodiscard]] bool commit_if_absent();

 private:
  int descriptor();
  void finish_writing();

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
  std::uint64_t appended_ = 0;
};

/// Replaces a file in one step, once the new text is on the disk.
void write_text_file(const std::filesystem::path& file, std::string_view text);
/// The same for whatever `write` puts out. If that throws, the file stays as it was.
void write_file(const std::filesystem::path& file, const std::function<void(std::ostream&)>& write);

}  // namespace millrace
