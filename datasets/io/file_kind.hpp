#pragma once

// What a file is, by its first bytes or by its name.

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace millrace::detail {

/// As `read_start`, but empty for a file that is forbidden or gone, which then tells nothing.
std::string peek_start(const std::filesystem::path& file, std::size_t most);

/// What a file that starts with `head` is, such as "a web page"; empty if it is nothing known.
std::string_view kind_of_file(std::string_view head);

bool has_archive_name(std::string_view name);

/// The name of `file` without an ending such as `.gz`. Those below look past such an ending.
std::filesystem::path unpacked_name(const std::filesystem::path& file);
bool has_ending(const std::filesystem::path& file, std::initializer_list<std::string_view> endings);
bool is_named_as_json(const std::filesystem::path& file);
bool is_named_as_table(const std::filesystem::path& file);

}  // namespace millrace::detail
