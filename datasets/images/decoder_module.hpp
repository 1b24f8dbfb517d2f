#pragma once

#include <string>

#include <millrace/datasets/images/codecs.hpp>

namespace millrace::detail {

/// A shared library beside libmillrace.so that wraps another project's decoder. It stays loaded.
class DecoderModule {
 public:
  /// Loads libmillrace_NAME.so, whose entry is millrace_NAME_decode. `title` is for messages.
  DecoderModule(const std::string& name, std::string title);

  /// Refuses `file` if the module is not there.
  template <class Function>
  Function* entry_for(const ImageFile& file) const {
    if (entry_ == nullptr) refuse_absent(file);
    return reinterpret_cast<Function*>(entry_);
  }

 private:
  [[noreturn]] void refuse_absent(const ImageFile& file) const;

  std::string title_;
  std::string problem_;
  void* entry_ = nullptr;
};

}  // namespace millrace::detail
