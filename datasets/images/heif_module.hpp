#pragma once

#include <string>
#include <string_view>

#include <millrace/datasets/images/stored_image.hpp>

/// The one entry of libmillrace_heif.so. Gives the size of a HEIC or AVIF file's primary image and,
/// `with_pixels`, its 3 or 4 channels. Both are cropped and turned as the file says. If it cannot,
/// it sets `cause`.
extern "C" void millrace_heif_decode(std::string_view bytes, bool with_pixels,
                                     millrace::detail::StoredImage& stored, std::string& cause);
