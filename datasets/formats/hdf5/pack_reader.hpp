#pragma once

#include <array>
#include <cstdint>

#include <millrace/datasets/formats/hdf5/reader.hpp>
#include <millrace/datasets/image_data.hpp>

namespace millrace::detail::hdf5 {

// docs/reference/images.md defines the format.
constexpr const char* pack_format = "millrace-pack";
constexpr int pack_version = 1;
/// The groups, in the order of `PackWriter::Part`.
constexpr std::array pack_parts{"train", "val", "test"};

/// Whether a record is a file's bytes, or as many pixels as its size says.
bool has_sound_size(std::int64_t bytes, std::int64_t height, std::int64_t width,
                    std::int64_t channels);

/// Needs a `Lock`. Throws InputError.
ImageData open_pack(const File& file, const ImageDataOptions& options);

}  // namespace millrace::detail::hdf5
