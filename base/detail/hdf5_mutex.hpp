#pragma once

#include <mutex>

namespace millrace::backend {

/// HDF5 needs one lock for the whole process. It lives here because both data sets and models use
/// HDF5, and this is the one folder that both may include.
inline std::mutex& hdf5_mutex() {
  static std::mutex instance;
  return instance;
}

}  // namespace millrace::backend
