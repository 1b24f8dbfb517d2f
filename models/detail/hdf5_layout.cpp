#include <algorithm>
#include <limits>

#include <hdf5.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/models/detail/hdf5_layout.hpp>

namespace millrace::detail {

/// An open file of the library's "virtual file driver".
struct Hdf5Layout::Driver : H5FD_t {
  Hdf5Layout* layout = nullptr;
  haddr_t written = 0;

  static const Driver& of(const H5FD_t* file) { return *static_cast<const Driver*>(file); }

  static herr_t read(H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t at,
                     std::size_t size, void* to) {
    auto* bytes = static_cast<std::byte*>(to);
    std::fill_n(bytes, size, std::byte{0});
    for (const auto& [offset, patch] : of(file).layout->patches_) {
      const haddr_t begin = std::max<haddr_t>(at, offset);
      const haddr_t end = std::min<haddr_t>(at + size, offset + patch.size());
      if (begin < end) std::copy_n(&patch[begin - offset], end - begin, bytes + (begin - at));
    }
    return 0;
  }

  static herr_t write(H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t at,
                      std::size_t size, const void* from) try {
    Driver& driver = *static_cast<Driver*>(file);
    const auto* bytes = static_cast<const std::byte*>(from);
    driver.layout->patches_.push_back({at, {bytes, bytes + size}});
    driver.written = std::max<haddr_t>(driver.written, at + size);
    return 0;
  } catch (const std::bad_alloc&) {
    return -1;
  }

  static hid_t id() {
    H5FD_class_t kind{};
    kind.version = H5FD_CLASS_VERSION;
    kind.value = 409;  // 256 to 511 need no registration, and no file records it
    kind.name = "millrace_layout";
    kind.maxaddr = std::numeric_limits<std::int64_t>::max();
    kind.fc_degree = H5F_CLOSE_WEAK;
    kind.fapl_size = sizeof(const void*);
    kind.open = [](const char*, unsigned, hid_t access, haddr_t) -> H5FD_t* {
      auto* layout = *static_cast<Hdf5Layout* const*>(H5Pget_driver_info(access));
      return new (std::nothrow) Driver{{}, layout};
    };
    kind.close = [](H5FD_t* file) {
      delete static_cast<Driver*>(file);
      return 0;
    };
    kind.get_eoa = [](const H5FD_t* file, H5FD_mem_t) -> haddr_t { return of(file).layout->size_; };
    kind.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t end) {
      of(file).layout->size_ = end;
      return 0;
    };
    kind.get_eof = [](const H5FD_t* file, H5FD_mem_t) { return of(file).written; };
    kind.read = read;
    kind.write = write;
    static const hid_t registered = H5FDregister(&kind);
    return registered;
  }
};

void Hdf5Layout::apply(hid_t access) {
  Hdf5Layout* const self = this;
  if (H5Pset_driver(access, Driver::id(), &self) < 0) throw Error("HDF5 refuses a file driver");
}

void Hdf5Layout::write(const std::filesystem::path& file) const {
  AtomicFile output(file);
  output.allocate(size_);
  for (const auto& [offset, bytes] : patches_) output.write_at(offset, bytes);
  for (const auto& [offset, bytes] : placed_) output.write_at(offset, bytes);
  output.commit();
}

}  // namespace millrace::detail
