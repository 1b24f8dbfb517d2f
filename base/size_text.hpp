#pragma once

#include <cstdint>
#include <string>

namespace millrace {

/// In the form that options take, as "1.5G".
std::string as_size(std::int64_t bytes);

}  // namespace millrace
