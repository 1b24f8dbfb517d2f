#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <millrace/datasets/formats/hdf5/reader.hpp>

namespace millrace::detail::hdf5 {

/// Where the elements of an array of bytes lie in its file, so that any thread can read them with
/// no call into HDF5. Unlike a mapping, reading keeps the process's memory flat, and gives an error
/// instead of a signal if the file shrinks.
class StoredBytes {
 public:
  /// Nothing unless the array is uncompressed, written in full, and contiguous or in chunks of
  /// whole rows. Needs a `Lock`.
  static std::optional<StoredBytes> locate(const Array& array);

  std::int64_t size() const { return size_; }
  /// The range lies within `size`. Unless the bytes have a checksum that holds, follow it with
  /// `check_unchanged`. Both throw Error.
  void read(std::int64_t offset, std::span<std::byte> into) const;
  void check_unchanged() const { file_->check_unchanged(); }

 private:
  bool locate_chunks(const Array& array, hid_t creation);

  std::shared_ptr<const WatchedFile> file_;
  std::int64_t size_ = 0;
  std::int64_t chunk_bytes_ = 1;
  std::vector<haddr_t> addresses_;
};

}  // namespace millrace::detail::hdf5
