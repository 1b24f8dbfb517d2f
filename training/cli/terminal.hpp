// What a command prints, and how it ends.
#pragma once

#include <cstdint>
#include <exception>
#include <string_view>

namespace millrace::cli {

enum ExitStatus : std::uint8_t { done = 0, failed = 1, wrong_input = 2, saved_on_signal = 75 };

/// All of standard output goes through here. Names have no control codes by now, but generated text
/// may. A pipe gets that, and the bytes of a path, as they are.
bool try_to_print(std::string_view text);

/// Prints it, and ends the other ranks.
ExitStatus report_error(const std::exception_ptr& error);

/// The same, where a thread is stuck.
[[noreturn]] void exit_on_hang(const std::exception_ptr& error);

}  // namespace millrace::cli
