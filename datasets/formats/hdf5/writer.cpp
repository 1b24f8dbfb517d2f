#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/formats/hdf5/writer.hpp>

namespace millrace::detail::hdf5 {
namespace {
namespace fs = std::filesystem;

/// Properties for making an object with no time stamps, so that the same images give the same file.
Handle timeless(hid_t kind) {
  Handle creation(H5Pcreate(kind));
  H5Pset_obj_track_times(creation.id(), false);
  return creation;
}

[[noreturn]] void refuse_existing(const fs::path& file) {
  refuse(file, "exists; remove it, or choose another name");
}

fs::path new_file_name(const fs::path& file) {
  if (!file.has_filename()) refuse(file, "is not a file's name; choose one such as images.h5");
  if (std::error_code error; exists(symlink_status(file, error))) refuse_existing(file);
  return file;
}

std::size_t size_of_type(hid_t type) {
  const Lock lock;
  return H5Tget_size(type);
}

/// -1 if `HDF5_DRIVER` chose another way to write.
int descriptor_of(hid_t file) {
  void* descriptor = nullptr;
  const bool plain = H5Pget_driver(Handle(H5Fget_access_plist(file)).id()) == H5FD_SEC2 &&
                     H5Fget_vfd_handle(file, H5P_DEFAULT, &descriptor) >= 0;
  return plain ? *static_cast<int*>(descriptor) : -1;
}

/// Closing a file writes to it. For an unwanted one that must work even on a full disk.
void divert_to_memory(hid_t file) {
  const Lock lock;
  const int descriptor = descriptor_of(file);
  const int memory = descriptor < 0 ? -1 : memfd_create("unwanted", MFD_CLOEXEC);
  if (memory < 0) return;
  dup2(memory, descriptor);
  close(memory);
}

std::string path_of_descriptor(int descriptor) {
  return fmt::format("/proc/self/fd/{}", descriptor);
}

}  // namespace

Writer::Writer(const fs::path& target) : output_(new_file_name(target)) {
  const Lock lock;
  const Handle access = new_file_access();
  // Chunks are written whole, so a cache would only copy them and put off a full disk's error.
  H5Pset_cache(access.id(), 0, 0, 0, 1.0);
  const Handle creation = timeless(H5P_FILE_CREATE);
  file_ = Handle(H5Fcreate(output_.temporary().c_str(), H5F_ACC_EXCL, creation.id(), access.id()));
  if (id() < 0) refuse(target, "cannot be made ({}); check its folder", last_cause());
  make_nameless();
}

// HDF5 can only make a file by name, so one without a name is slipped under it.
void Writer::make_nameless() {
  const int descriptor = descriptor_of(id());
  if (descriptor < 0) return;
  FileDescriptor nameless(output_.temporary().parent_path(), O_TMPFILE | O_RDWR);
  const off_t size = lseek(descriptor, 0, SEEK_END);
  off_t start = 0;
  if (nameless && access(path_of_descriptor(nameless.number()).c_str(), F_OK) == 0 &&
      sendfile(nameless.number(), descriptor, &start, size) == size &&
      dup3(nameless.number(), descriptor, O_CLOEXEC) >= 0) {
    unlink(output_.temporary().c_str());
    nameless_ = std::move(nameless);
  }
}

Writer::~Writer() {
  if (id() >= 0) divert_to_memory(id());
}

void Writer::fail(const std::string& cause) const {
  throw WriteError(fmt::format("cannot write {}: {}", output_.path().string(), cause));
}

hid_t Writer::checked(hid_t result) const {
  if (result < 0) fail(last_cause());
  return result;
}

void Writer::reserve(std::size_t bytes) {
  hsize_t size = 0;
  checked(H5Fget_filesize(id(), &size));
  const auto end = static_cast<std::int64_t>(size + bytes);
  const int descriptor = descriptor_of(id());
  if (descriptor < 0 || end <= reserved_) return;
  if (fallocate(descriptor, FALLOC_FL_KEEP_SIZE, reserved_, end - reserved_) == 0) {
    reserved_ = end;
  } else if (errno != EOPNOTSUPP && errno != ENOSYS && errno != EINVAL && errno != EINTR) {
    throw_write_error(output_.path());
  }
}

void Writer::write_attribute(const char* name, hid_t type, const void* value) const try {
  const Lock lock;
  hdf5::write_attribute(id(), name, type, value);
} catch (const Failure& failure) {
  fail(failure.what());
}

void Writer::write_texts(const char* name, const std::vector<std::string>& texts) {
  std::size_t size = 1;
  for (const auto& text : texts) size = std::max(size, text.size());
  const Handle type = text_type(size);
  Column column(*this, name, {.type = type.id(), .chunk_rows = 256, .checksums = true});
  for (std::string text : texts) {
    text.resize(size);
    column.append(std::as_bytes(std::span(text)));
  }
  column.close();
}

void Writer::publish() {
  {
    const Lock lock;
    reserve(0);
    checked(H5Fclose(file_.release()));
  }
  if (nameless_) {
    // The long wait comes first, while a kill would still leave nothing.
    const std::string written = path_of_descriptor(nameless_.number());
    if (!has_synced(written) || linkat(AT_FDCWD, written.c_str(), AT_FDCWD,
                                       output_.temporary().c_str(), AT_SYMLINK_FOLLOW) != 0) {
      throw_write_error(output_.path());
    }
  }
  if (!output_.commit_if_absent()) refuse_existing(output_.path());
}

Column::Column(Writer& output, const std::string& name, const Layout& layout)
    : output_(output), layout_(layout), row_bytes_(size_of_type(layout.type) * layout.elements) {
  const Lock lock;
  const int rank = layout.elements == 1 ? 1 : 2;
  const std::array<hsize_t, 2> empty{0, layout.elements};
  const std::array<hsize_t, 2> limit{H5S_UNLIMITED, layout.elements};
  const std::array<hsize_t, 2> chunk{layout.chunk_rows, layout.elements};
  const Handle space(H5Screate_simple(rank, empty.data(), limit.data()));
  const Handle links = making_groups();
  const Handle creation = timeless(H5P_DATASET_CREATE);
  H5Pset_chunk(creation.id(), rank, chunk.data());
  if (layout.checksums) H5Pset_fletcher32(creation.id());
  dataset_ = Handle(output.checked(H5Dcreate2(output.id(), name.c_str(), layout.type, space.id(),
                                              links.id(), creation.id(), H5P_DEFAULT)));
}

void Column::append(std::span<const std::byte> bytes) {
  const std::size_t chunk_bytes = layout_.chunk_rows * row_bytes_;
  while (!bytes.empty()) {
    const auto piece = bytes.first(std::min(bytes.size(), chunk_bytes - buffer_.size()));
    buffer_.insert(buffer_.end(), piece.begin(), piece.end());
    bytes = bytes.subspan(piece.size());
    if (buffer_.size() == chunk_bytes) flush();
  }
}

void Column::flush() {
  if (buffer_.empty()) return;
  const Lock lock;
  const std::array<hsize_t, 2> start{written_, 0};
  const std::array<hsize_t, 2> count{buffer_.size() / row_bytes_, layout_.elements};
  const std::array<hsize_t, 2> total{written_ + count[0], layout_.elements};
  // The margin is for the chunk's checksum and its part of the index.
  output_.reserve((layout_.chunk_rows * row_bytes_) + 65'536);
  output_.checked(H5Dset_extent(dataset_.id(), total.data()));
  const Handle stored(output_.checked(H5Dget_space(dataset_.id())));
  const Handle memory(H5Screate_simple(layout_.elements == 1 ? 1 : 2, count.data(), nullptr));
  H5Sselect_hyperslab(stored.id(), H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr);
  output_.checked(
      H5Dwrite(dataset_.id(), layout_.type, memory.id(), stored.id(), H5P_DEFAULT, buffer_.data()));
  written_ = total[0];
  buffer_.clear();
}

void Column::close() {
  flush();
  dataset_ = Handle();
}

}  // namespace millrace::detail::hdf5
