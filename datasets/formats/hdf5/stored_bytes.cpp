#include <algorithm>
#include <utility>

#include <millrace/datasets/formats/hdf5/stored_bytes.hpp>

namespace millrace::detail::hdf5 {
namespace {

/// An array that a link brings in from another file has addresses that mean nothing in this one.
bool is_in_own_file(const Array& array) {
  unsigned long own = 0;
  unsigned long holder = 0;
  H5Fget_fileno(array.file.id(), &own);
  H5Fget_fileno(Handle(H5Iget_file_id(array.handle.id())).id(), &holder);
  return own == holder;
}

}  // namespace

bool StoredBytes::locate_chunks(const Array& array, hid_t creation) {
  // Releases of HDF5 differ on whether a chunk's address counts a block of the user's own data.
  hsize_t user_block = 0;
  H5Pget_userblock(Handle(H5Fget_create_plist(array.file.id())).id(), &user_block);
  std::vector<hsize_t> chunk(array.extents.size());
  array.file.checked(H5Pget_chunk(creation, static_cast<int>(chunk.size()), chunk.data()));
  if (user_block != 0 || chunk[0] == 0 ||
      !std::equal(chunk.begin() + 1, chunk.end(), array.extents.begin() + 1)) {
    return false;
  }
  struct Chunks {
    hsize_t rows;
    std::vector<haddr_t>& addresses;
  } chunks{std::min<hsize_t>(chunk[0], array.rows()), addresses_};
  chunk_bytes_ = static_cast<std::int64_t>(chunks.rows) * (size_ / array.rows());
  addresses_.assign((size_ + chunk_bytes_ - 1) / chunk_bytes_, HADDR_UNDEF);
  const auto note = [](const hsize_t* start, unsigned, haddr_t address, hsize_t, void* data) {
    const auto& [rows, addresses] = *static_cast<Chunks*>(data);
    if (start[0] / rows < addresses.size()) addresses[start[0] / rows] = address;
    return 0;
  };
  array.file.checked(H5Dchunk_iter(array.handle.id(), H5P_DEFAULT, note, &chunks));
  return true;
}

std::optional<StoredBytes> StoredBytes::locate(const Array& array) {
  const Handle creation(array.file.checked(H5Dget_create_plist(array.handle.id())));
  if (!array.is_bytes || H5Pget_nfilters(creation.id()) != 0 || !is_in_own_file(array)) {
    return std::nullopt;
  }
  StoredBytes stored;
  stored.file_ = array.file.watched();
  stored.size_ = array.elements;
  if (stored.size_ == 0) return stored;
  if (stored.size_ > stored.file_->size()) return std::nullopt;
  if (H5Pget_layout(creation.id()) != H5D_CHUNKED) {
    stored.chunk_bytes_ = stored.size_;
    stored.addresses_ = {H5Dget_offset(array.handle.id())};
  } else if (!stored.locate_chunks(array, creation.id())) {
    return std::nullopt;
  }
  std::int64_t rest = stored.size_;
  for (const haddr_t address : stored.addresses_) {
    const std::int64_t length = std::min(rest, stored.chunk_bytes_);
    if (std::cmp_greater(address, stored.file_->size() - length)) return std::nullopt;
    rest -= length;
  }
  return stored;
}

void StoredBytes::read(std::int64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const std::int64_t within = offset % chunk_bytes_;
    const auto length = std::min<std::int64_t>(std::ssize(into), chunk_bytes_ - within);
    file_->read_unchecked(static_cast<std::int64_t>(addresses_[offset / chunk_bytes_]) + within,
                          into.first(length));
    offset += length;
    into = into.subspan(length);
  }
}

}  // namespace millrace::detail::hdf5
