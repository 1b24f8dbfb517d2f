#pragma once

#include <cstdint>
#include <string>

namespace millrace {

/// In the form that options take, as "1.5G".
std::string as_size(std::int64_t bytes);

/// The reverse, for the value of `option`; 0 if it is empty. Throws `InputError`.
std::int64_t bytes_of_size(const std::string& option, const std::string& text);

/// For a report or a message, as "40 KiB", "12.5 MiB" or "1.5 GiB".
std::string readable_size(std::uint64_t bytes);

/// As "45.2 MB/s" or "1.2 GB/s".
std::string readable_bandwidth(double bytes_per_second);

}  // namespace millrace
