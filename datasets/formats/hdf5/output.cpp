#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <millrace/base/detail/process_mark.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/formats/hdf5/output.hpp>
#include <millrace/datasets/io/input_file.hpp>

namespace millrace::detail::hdf5 {
namespace {
namespace fs = std::filesystem;

/// Properties for making an object with no time stamps, so that the same images give the same file.
Handle timeless(hid_t kind) {
  Handle creation(H5Pcreate(kind));
  H5Pset_obj_track_times(creation.id(), false);
  return creation;
}

void refuse_existing(const fs::path& file) {
  std::error_code error;
  if (fs::exists(fs::symlink_status(file, error)))
    refuse(file, "exists; remove it, or choose another name");
}

/// Returns 0, or the cause of the failure.
int sync_to_disk(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const int cause = descriptor >= 0 && fsync(descriptor) == 0 ? 0 : errno;
  if (descriptor >= 0) close(descriptor);
  return cause;
}

std::size_t size_of_type(hid_t type) {
  const Turn turn;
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
  const Turn turn;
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

Output::Output(fs::path target) : target_(std::move(target)) {
  if (!target_.has_filename())
    refuse(target_, "is not a file's name; choose one such as images.h5");
  refuse_existing(target_);
  partial_ = temporary_beside(target_);
  const Turn turn;
  const Handle access = file_access();
  // From this version on, HDF5's own metadata has checksums.
  H5Pset_libver_bounds(access.id(), H5F_LIBVER_V110, H5F_LIBVER_V110);
  // Chunks are written whole, so a cache would only copy them and put off a full disk's error.
  H5Pset_cache(access.id(), 0, 0, 0, 1.0);
  const Handle creation = timeless(H5P_FILE_CREATE);
  const hid_t file = H5Fcreate(partial_.c_str(), H5F_ACC_EXCL, creation.id(), access.id());
  if (file < 0) {
    unlink(partial_.c_str());
    refuse(target_, fmt::format("cannot be made ({}); check its folder", last_cause()));
  }
  file_ = Handle(file);
  make_nameless();
}

// HDF5 can only make a file by name, so one without a name is slipped under it.
void Output::make_nameless() {
  const int descriptor = descriptor_of(id());
  if (descriptor < 0) return;
  nameless_ = open(partial_.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
  if (nameless_ < 0) return;
  const off_t size = lseek(descriptor, 0, SEEK_END);
  off_t start = 0;
  if (access(path_of_descriptor(nameless_).c_str(), F_OK) == 0 &&
      sendfile(nameless_, descriptor, &start, size) == size &&
      dup3(nameless_, descriptor, O_CLOEXEC) >= 0) {
    unlink(partial_.c_str());
  } else {
    close(std::exchange(nameless_, -1));
  }
}

Output::~Output() {
  if (id() >= 0) divert_to_memory(id());
  file_ = Handle();
  std::error_code ignored;
  fs::remove(partial_, ignored);
  if (nameless_ >= 0) close(nameless_);
}

void Output::fail(const std::string& cause) const {
  throw Error(fmt::format("cannot write {}: {}", target_.string(), cause));
}

hid_t Output::checked(hid_t result) const {
  if (result < 0) fail(last_cause());
  return result;
}

void Output::reserve(std::size_t bytes) {
  hsize_t size = 0;
  checked(H5Fget_filesize(id(), &size));
  const auto end = static_cast<std::int64_t>(size + bytes);
  const int descriptor = descriptor_of(id());
  if (descriptor < 0 || end <= reserved_) return;
  if (fallocate(descriptor, FALLOC_FL_KEEP_SIZE, reserved_, end - reserved_) == 0) {
    reserved_ = end;
  } else if (errno != EOPNOTSUPP && errno != ENOSYS && errno != EINVAL && errno != EINTR) {
    fail(std::generic_category().message(errno));
  }
}

void Output::write_attribute(const char* name, hid_t type, const void* value) const {
  const Turn turn;
  const Handle scalar(H5Screate(H5S_SCALAR));
  const Handle attribute(
      checked(H5Acreate2(id(), name, type, scalar.id(), H5P_DEFAULT, H5P_DEFAULT)));
  checked(H5Awrite(attribute.id(), type, value));
}

void Output::write_texts(const char* name, const std::vector<std::string>& texts) {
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

void Output::publish() {
  {
    const Turn turn;
    reserve(0);
    checked(H5Fclose(file_.release()));
  }
  const std::string written = nameless_ >= 0 ? path_of_descriptor(nameless_) : partial_.string();
  if (const int cause = sync_to_disk(written); cause != 0)
    fail(std::generic_category().message(cause));
  if (nameless_ >= 0 &&
      linkat(AT_FDCWD, written.c_str(), AT_FDCWD, partial_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    fail(std::generic_category().message(errno));
  }
  // A link never replaces a file that appeared meanwhile, but not every file system has links.
  if (link(partial_.c_str(), target_.c_str()) == 0) {
    unlink(partial_.c_str());
  } else {
    refuse_existing(target_);
    if (std::rename(partial_.c_str(), target_.c_str()) != 0)
      fail(std::generic_category().message(errno));
  }
  sync_to_disk(partial_.parent_path());
}

Column::Column(Output& output, const std::string& name, const Layout& layout)
    : output_(output), layout_(layout), row_bytes_(size_of_type(layout.type) * layout.elements) {
  const Turn turn;
  const int rank = layout.elements == 1 ? 1 : 2;
  const std::array<hsize_t, 2> empty{0, layout.elements};
  const std::array<hsize_t, 2> limit{H5S_UNLIMITED, layout.elements};
  const std::array<hsize_t, 2> chunk{layout.chunk_rows, layout.elements};
  const Handle space(H5Screate_simple(rank, empty.data(), limit.data()));
  const Handle links(H5Pcreate(H5P_LINK_CREATE));
  const Handle creation = timeless(H5P_DATASET_CREATE);
  H5Pset_create_intermediate_group(links.id(), 1);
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
  const Turn turn;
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

Handle text_type(std::size_t size) {
  const Turn turn;
  Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type.id(), size);
  H5Tset_strpad(type.id(), H5T_STR_NULLPAD);
  H5Tset_cset(type.id(), H5T_CSET_UTF8);
  return type;
}

}  // namespace millrace::detail::hdf5
