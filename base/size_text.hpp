#pragma once

#include <cstdint>
#include <string>

namespace millrace {

/// In the form that options take, as "1.5G".
std::string as_size(std::int64_t bytes);

/// For a report or a message, as "40 KiB", "12.5 MiB" or "1.5 GiB".
std::string readable_size(std::uint64_t bytes);

}  // namespace millrace
