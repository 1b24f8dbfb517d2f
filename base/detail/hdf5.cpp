#include <mutex>
#include <string_view>

#include <millrace/base/detail/hdf5.hpp>

namespace millrace::detail::hdf5 {
namespace {

// HDF5 needs one lock for the whole process.
constinit std::mutex library_mutex;
thread_local int lock_depth = 0;

}  // namespace

Lock::Lock() {
  if (lock_depth++ > 0) return;
  library_mutex.lock();
  H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Lock::~Lock() {
  if (--lock_depth > 0) return;
  H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_);
  library_mutex.unlock();
}

Handle::Handle(const Handle& other) : id_(other.id_) {
  const Lock lock;
  if (id_ >= 0) H5Iinc_ref(id_);
}

Handle::~Handle() {
  if (id_ < 0) return;
  const Lock lock;
  H5Idec_ref(id_);
}

std::string last_cause() {
  const auto take_innermost = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  std::string cause = "no cause is known";
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take_innermost, &cause);
  // A failed system call comes with a page of addresses around its message.
  constexpr std::string_view system_message = "error message = '";
  if (const auto at = cause.find(system_message); at != std::string::npos) {
    cause.erase(0, at + system_message.size());
    return cause.substr(0, cause.find('\''));
  }
  return cause;
}

hid_t checked(hid_t result) {
  if (result < 0) throw Failure(last_cause());
  return result;
}

Handle file_access() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  // HDF5's file locks fail on some network file systems.
  H5Pset_file_locking(access.id(), false, true);
  return access;
}

Handle new_file_access() {
  Handle access = file_access();
  // From this version on, HDF5's own metadata has checksums.
  H5Pset_libver_bounds(access.id(), H5F_LIBVER_V110, H5F_LIBVER_V110);
  return access;
}

Handle text_type(std::size_t size, H5T_str_t padding) {
  const Lock lock;
  Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type.id(), size);
  H5Tset_strpad(type.id(), padding);
  H5Tset_cset(type.id(), H5T_CSET_UTF8);
  return type;
}

Handle making_groups() {
  Handle links(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_create_intermediate_group(links.id(), 1);
  return links;
}

void write_attribute(hid_t object, const char* name, hid_t type, const void* value) {
  const Handle scalar(H5Screate(H5S_SCALAR));
  const Handle attribute(
      checked(H5Acreate2(object, name, type, scalar.id(), H5P_DEFAULT, H5P_DEFAULT)));
  checked(H5Awrite(attribute.id(), type, value));
}

void read_attribute(hid_t object, const char* name, hid_t type, void* value) {
  const Handle attribute(checked(H5Aopen(object, name, H5P_DEFAULT)));
  if (H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute.id())).id()) != 1) {
    throw Failure(std::string(name) + " is not one value");
  }
  checked(H5Aread(attribute.id(), type, value));
}

std::vector<std::string> read_texts(hid_t type, std::size_t count,
                                    const std::function<void(void*)>& read) {
  std::vector<std::string> texts;
  if (H5Tis_variable_str(type) > 0) {
    std::vector<char*> stored(count);
    read(static_cast<void*>(stored.data()));
    for (char* text : stored) {
      texts.emplace_back(text != nullptr ? text : "");
      H5free_memory(text);
    }
    return texts;
  }
  const std::size_t size = H5Tget_size(type);
  std::string stored(count * size, '\0');
  read(stored.data());
  for (std::size_t i = 0; i < count; ++i) {
    const std::string text = stored.substr(i * size, size);
    texts.push_back(text.substr(0, text.find('\0')));
  }
  return texts;
}

}  // namespace millrace::detail::hdf5
