#pragma once

// No command replaces a file that Millrace did not write. Ours are known by how they start, in this
// version and in every released one.

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace millrace::detail {

/// Gets the first 16 KiB of a file.
using IsOurs = std::function<bool(std::string_view start)>;

IsOurs starting_with(std::string_view mark);

/// Empty unless it is a regular file, or a link to one. Throws if it is there and cannot be read.
std::string read_start(const std::filesystem::path& file, std::size_t most = 16 << 10);

/// Whether it is absent, empty or ours. A symbolic link is never ours. Throws as `read_start` does.
bool may_replace(const std::filesystem::path& file, const IsOurs& is_ours);

/// Unless `may_replace`, throws an `InputError`: "FILE is not `what`; `cure`".
void check_replaceable(const std::filesystem::path& file, const IsOurs& is_ours,
                       const std::string& what, const std::string& cure);

/// The same for the file that `option` names: now, and again before it is replaced, for as long as
/// the result lives.
std::shared_ptr<void> claim_output(const std::filesystem::path& file, const IsOurs& is_ours,
                                   const std::string& what, const std::string& option);

}  // namespace millrace::detail
