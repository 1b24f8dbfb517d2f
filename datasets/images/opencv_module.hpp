#pragma once

#include <string_view>

#include <millrace/datasets/images/stored_image.hpp>

/// The one entry of libmillrace_opencv.so. Decodes a file's first frame into `stored`, with
/// 1, 3 or 4 channels; returns null, or why it cannot.
extern "C" const char* millrace_opencv_decode(std::string_view bytes, bool keep_alpha,
                                              millrace::detail::StoredImage& stored);
