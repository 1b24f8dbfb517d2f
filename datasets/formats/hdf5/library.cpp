#include <string_view>

#include <millrace/base/detail/hdf5_mutex.hpp>
#include <millrace/datasets/formats/hdf5/library.hpp>

namespace millrace::detail::hdf5 {
namespace {

thread_local int turns = 0;

}  // namespace

Turn::Turn() {
  if (turns++ > 0) return;
  backend::hdf5_mutex().lock();
  H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Turn::~Turn() {
  if (--turns > 0) return;
  H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_);
  backend::hdf5_mutex().unlock();
}

Handle::Handle(const Handle& other) : id_(other.id_) {
  const Turn turn;
  if (id_ >= 0) H5Iinc_ref(id_);
}

Handle::~Handle() {
  if (id_ < 0) return;
  const Turn turn;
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

Handle file_access() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  // HDF5's file locks fail on some network file systems.
  H5Pset_file_locking(access.id(), false, true);
  return access;
}

}  // namespace millrace::detail::hdf5
