#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail {

inline constexpr std::size_t most_listed_objects = 1'000'000;

/// The parts of `data` between its `::`s. Those within an IPv6 address, a password or a query
/// do not count.
std::vector<std::string_view> list_parts(std::string_view data);

/// Whether a `/`, `?` or `#` cuts what can only be a password short, as in `https://me:a/b@host/`.
bool has_unencoded_password(std::string_view address);

/// For one part of a list. A path stays as it is.
std::string address_without_credentials(std::string_view part);

/// What `data` stands for, with `::`, `{a,b}`, `{000..146}` and `{0..8..2}` as in a shell. Other
/// braces are part of a name. Throws `InputError` past `most_listed_objects`.
std::vector<std::string> expand_list(std::string_view data);

}  // namespace millrace::detail
