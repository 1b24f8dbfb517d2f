#pragma once

#include <filesystem>
#include <string_view>

namespace millrace::detail {

/// Throws `InputError` for an address, and shows neither its password nor its query. `taker` is
/// what it was given to, as "--classes".
void require_local_path(const std::filesystem::path& path, std::string_view taker);

/// For a path that cannot be opened. Throws `InputError` if that is because it is an address, or a
/// pattern such as `train-*.tar`.
void refuse_address_or_pattern(const std::filesystem::path& path);

}  // namespace millrace::detail
