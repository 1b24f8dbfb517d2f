#pragma once

#include <string>
#include <string_view>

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

/// The one entry of libmillrace_opencv.so. Decodes a file's first frame into `stored`, with
/// 1, 3 or 4 channels; returns null, or why it cannot.
extern "C" const char* millrace_opencv_decode(std::string_view bytes, bool keep_alpha,
                                              millrace::detail::StoredImage& stored);

/// The one entry of libmillrace_heif.so. Gives the size of a HEIC or AVIF file's primary image and,
/// `with_pixels`, its 3 or 4 channels. Both are cropped and turned as the file says. If it cannot,
/// it sets `cause`.
extern "C" void millrace_heif_decode(std::string_view bytes, bool with_pixels,
                                     millrace::detail::StoredImage& stored, std::string& cause);
