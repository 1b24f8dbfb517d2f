#pragma once

#include <cstdint>

#include <millrace/datasets/images/codecs.hpp>

namespace millrace::detail {

/// The most memory that decoding takes at once, beside the file itself, to give `part_pixels` of
/// its pixels as upright RGB. It goes by the header alone.
std::int64_t decoding_bytes(const ImageFile& file, std::int64_t part_pixels);

}  // namespace millrace::detail
