#pragma once

#include <string>
#include <string_view>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/images/codecs.hpp>
#include <millrace/datasets/io/module_entry.hpp>

namespace millrace::detail {

/// The decoder in `module`. Refuses `file` if the module is not there.
template <class Function>
Function* decoder_for(const ModuleEntry& module, const ImageFile& file) {
  if (auto* decode = module.get<Function>()) return decode;
  refuse(file.name,
         "is {} image, which needs {}; save it as JPEG or PNG, or build Millrace from source",
         file.format_with_article(), module.absence());
}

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
