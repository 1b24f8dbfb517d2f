#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail {

inline constexpr std::size_t most_listed_objects = 1'000'000;

/// The parts of `data` between its `::`s. Those within an IPv6 address do not count.
std::vector<std::string_view> list_parts(std::string_view data);

/// What `data` stands for, with `::`, `{a,b}`, `{000..146}` and `{0..8..2}` as in a shell. Other
/// braces are part of a name. Throws `InputError` past `most_listed_objects`.
std::vector<std::string> expand_list(std::string_view data);

}  // namespace millrace::detail
