#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <millrace/base/detail/hdf5.hpp>
#include <millrace/datasets/io/watched_file.hpp>
#include <millrace/datasets/reading.hpp>

namespace millrace::detail::hdf5 {

// All of these need a `Lock`, and throw InputError. Reading an array throws Error once its file has
// changed.

using Extents = std::vector<std::int64_t>;

/// Teaches the library to read h5py's `compression="lzf"`.
void register_lzf();

/// A file that is open for reading.
class File {
 public:
  /// `decoding` is for its texts.
  File(std::filesystem::path path, TextDecoding decoding);

  const std::filesystem::path& path() const { return path_; }
  const TextDecoding& decoding() const { return decoding_; }
  hid_t id() const { return handle_.id(); }
  const std::shared_ptr<const WatchedFile>& watched() const { return watched_; }
  bool has(const std::string& name) const;
  /// The paths of all datasets, sorted.
  std::vector<std::string> array_names() const;
  /// Of the root. Empty if there is no such attribute, or it is not text.
  std::vector<std::string> texts_of_attribute(const char* name) const;
  std::int64_t number_of_attribute(const char* name) const;

  /// Returns the `result` of a call into HDF5, unless it stands for a failure.
  hid_t checked(hid_t result) const;

 private:
  std::filesystem::path path_;
  TextDecoding decoding_;
  std::shared_ptr<const WatchedFile> watched_;
  Handle handle_;
};

/// A dataset of a file.
struct Array {
  enum class Kind : std::uint8_t { integer, real, text, byte_strings, other };

  Array(const File& file, std::string name);

  std::int64_t rows() const { return extents.empty() ? 0 : extents[0]; }
  bool is_numeric() const { return kind == Kind::integer || kind == Kind::real; }
  /// `FILE: /NAME`, for messages.
  std::string place() const;
  /// Such as `/images (100, 32, 32, 3)`.
  std::string description() const;

  /// Refuses an array with storage that was never written, which HDF5 would read as zeros.
  void check_written() const;
  /// Converts the elements of `count` rows to `memory_type`.
  void read(std::int64_t first, std::int64_t count, hid_t memory_type, void* into) const;
  /// These read all elements, and refuse more than 1 GiB, or any that were never written.
  std::vector<std::int64_t> integers() const;
  std::vector<double> reals() const;
  std::vector<std::string> texts() const;

  File file;
  std::string name;
  Handle handle;
  Kind kind = Kind::other;
  /// Whether the elements are unsigned bytes.
  bool is_bytes = false;
  Extents extents;
  /// Saturates.
  std::int64_t elements = 1;
};

}  // namespace millrace::detail::hdf5
