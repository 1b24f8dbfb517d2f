#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <hdf5.h>

#include <millrace/base/error.hpp>

namespace millrace::detail::hdf5 {

/// Holds the process's HDF5 lock and keeps the library from printing. Every call into HDF5 needs
/// one. A thread may nest them.
class Lock {
 public:
  Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock();

 private:
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
};

/// Owns an identifier of any kind, and takes the lock to close it.
class Handle {
 public:
  explicit Handle(hid_t id = H5I_INVALID_HID) : id_(id) {}
  Handle(const Handle& other);
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle();

  hid_t id() const { return id_; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_;
};

/// Why the last call failed.
std::string last_cause();

/// A call into the library has failed, or a file lacks what it should hold.
class Failure : public Error {
 public:
  using Error::Error;
};

/// Returns the `result` of a call into HDF5, or throws `Failure` with its cause.
hid_t checked(hid_t result);

/// The properties with which files are opened.
Handle file_access();
/// The same for new files.
Handle new_file_access();
/// The properties of a link that makes the groups in its name too.
Handle making_groups();

/// The type of UTF-8 text of `size` bytes. Unlike text of varying length, checksums cover it.
Handle text_type(std::size_t size, H5T_str_t padding = H5T_STR_NULLPAD);

// The rest need a `Lock`, and throw `Failure`.

/// For an attribute of one element, which has `type` in memory.
void write_attribute(hid_t object, const char* name, hid_t type, const void* value);
void read_attribute(hid_t object, const char* name, hid_t type, void* value);

/// `count` texts of a string `type`, without their padding. `read` fills a buffer of that type.
std::vector<std::string> read_texts(hid_t type, std::size_t count,
                                    const std::function<void(void*)>& read);

}  // namespace millrace::detail::hdf5
