#pragma once

#include <cstdint>

namespace millrace::cli {

enum ExitStatus : std::uint8_t { done = 0, failed = 1, wrong_input = 2, saved_on_signal = 75 };

}  // namespace millrace::cli
