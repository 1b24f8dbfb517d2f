#pragma once

#include <array>

namespace millrace::detail {

/// The keys of config.toml that a resumed run does not inherit.
inline constexpr std::array options_of_one_start{"max-steps", "no-eval", "out", "resume", "trace"};

}  // namespace millrace::detail
