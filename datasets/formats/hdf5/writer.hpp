#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/hdf5.hpp>

namespace millrace::detail::hdf5 {

/// A new file that stays hidden until `publish`, as an `AtomicFile` does. Where it can, it has no
/// name till then, so that a killed process leaves nothing behind.
class Writer {
 public:
  /// Throws InputError if `target` exists or cannot be made. Later failures throw Error.
  explicit Writer(const std::filesystem::path& target);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  hid_t id() const { return file_.id(); }
  /// Returns the `result` of a call into HDF5, unless it stands for a failure.
  hid_t checked(hid_t result) const;
  /// Takes room on the disk for the file so far and `bytes` more, where the file system can. HDF5
  /// does not recover from a failed write, so a full disk should show here. Needs a `Lock`.
  void reserve(std::size_t bytes);
  void write_attribute(const char* name, hid_t type, const void* value) const;
  void write_texts(const char* name, const std::vector<std::string>& texts);
  /// Every `Column` must be closed before.
  void publish();

 private:
  [[noreturn]] void fail(const std::string& cause) const;
  void make_nameless();

  AtomicFile output_;
  Handle file_;
  /// The file once more if it has no name, since HDF5 closes its own before it gets one.
  FileDescriptor nameless_;
  std::int64_t reserved_ = 0;
};

/// A dataset that grows by rows, and holds one chunk in memory.
class Column {
 public:
  struct Layout {
    hid_t type;
    std::size_t chunk_rows;
    /// Of a row; 1 gives a dataset with one axis.
    std::size_t elements = 1;
    bool checksums = false;
  };

  /// Makes the groups in `name` too.
  Column(Writer& output, const std::string& name, const Layout& layout);

  std::int64_t rows() const {
    return static_cast<std::int64_t>(written_ + (buffer_.size() / row_bytes_));
  }
  /// Whole rows.
  void append(std::span<const std::byte> bytes);
  template <class Row>
  void append_row(const Row& row) {
    append(std::as_bytes(std::span(&row, 1)));
  }
  void close();

 private:
  void flush();

  Writer& output_;
  Layout layout_;
  std::size_t row_bytes_;
  Handle dataset_;
  std::vector<std::byte> buffer_;
  hsize_t written_ = 0;
};

}  // namespace millrace::detail::hdf5
