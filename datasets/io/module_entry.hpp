#pragma once

#include <string>

namespace millrace::detail {

/// The one function of a shared library beside libmillrace.so that wraps another project's. The
/// library stays loaded.
class ModuleEntry {
 public:
  /// Loads libmillrace_NAME.so, and finds millrace_NAME_VERB. `title` is for messages. Throws
  /// `SystemError` if the file is there but cannot be loaded.
  ModuleEntry(const std::string& name, const std::string& verb, const std::string& title);

  /// Null if the module is not there.
  template <class Function>
  Function* get() const {
    return reinterpret_cast<Function*>(entry_);
  }
  /// Such as "Millrace's OpenCV module (lib/libmillrace_opencv.so is missing)".
  const std::string& absence() const { return absence_; }

 private:
  std::string absence_;
  void* entry_ = nullptr;
};

}  // namespace millrace::detail
