#pragma once

#include <cstdint>

namespace millrace::detail {

/// A sample's generator is forked for dropout (32-bit sites), for erasing (2^32), and for this.
inline constexpr std::uint64_t transforms_site = (std::uint64_t{1} << 32U) + 1;

}  // namespace millrace::detail
