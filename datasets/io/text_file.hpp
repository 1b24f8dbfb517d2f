#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <millrace/datasets/reading.hpp>

namespace millrace::detail {

/// A text file's bytes as valid UTF-8, with no byte order mark and no zeros. They are in the
/// encoding that such a mark names, or else that of `decoding`, or else UTF-8. Throws InputError.
std::string to_utf8(std::string_view bytes, const std::filesystem::path& file,
                    const TextDecoding& decoding = {});

/// The content of a text file, as `to_utf8` gives it. Throws InputError if it is something else, or
/// longer than `mebibytes`.
std::string read_text_file(const std::filesystem::path& file, int mebibytes,
                           const TextDecoding& decoding = {},
                           std::string_view cure = "name a file of plain text or CSV");

}  // namespace millrace::detail
