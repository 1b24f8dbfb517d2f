#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <vector>

#include <H5Ipublic.h>

namespace millrace::detail {

/// A new HDF5 file, as what goes where in it. The library lays it out here and never meets the
/// disk, since it does not recover from a failed write, and a slow one would hold its lock.
class Hdf5Layout {
 public:
  Hdf5Layout() = default;
  Hdf5Layout(const Hdf5Layout&) = delete;
  Hdf5Layout& operator=(const Hdf5Layout&) = delete;

  /// Sets a file access list to write to this. Needs the HDF5 lock.
  void apply(hid_t access);

  /// Puts a dataset's bytes at the place that the library has kept for them. They are not copied.
  void place(std::uint64_t offset, std::span<const std::byte> bytes) { placed_[offset] = bytes; }

  /// Once the library has closed the file. Throws `WriteError`.
  void write(const std::filesystem::path& file) const;

 private:
  struct Driver;
  struct Patch {
    std::uint64_t offset = 0;
    std::vector<std::byte> bytes;
  };

  std::vector<Patch> patches_;  // later ones lie on top
  std::uint64_t size_ = 0;
  std::map<std::uint64_t, std::span<const std::byte>> placed_;  // by offset
};

}  // namespace millrace::detail
