#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <millrace/datasets/reading.hpp>

namespace millrace::detail {

/// `name` as names are compared: in Unicode's form NFC, since macOS stores accents apart from their
/// letters, and with plain spaces for no-break ones. Bytes that are not UTF-8 stay as they are.
std::string composed(std::string_view name);

/// In the form NFKC, which has no differences of width; nor of case, unless it `keeps_case`.
std::string folded(std::string_view name, bool keeps_case = false);

/// The name of a file, a folder or a stored class as UTF-8. One that is not UTF-8 is in the
/// encoding that `decoding` names; with none, its bytes are spelled out, as in `caf\xE9`.
std::string name_as_text(std::string_view name, const std::filesystem::path& place,
                         const TextDecoding& decoding);

}  // namespace millrace::detail
