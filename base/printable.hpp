#pragma once

// Text on its way out of the program. A control code is what a terminal would obey, or what would
// break or reorder a line. It is spelled out as `\n`, `\x1B` or `\u202E`.

#include <string>
#include <string_view>

namespace millrace {

/// A name with no control codes, and so on one line. Bytes that are not UTF-8 stay.
std::string printable(std::string_view name);

/// Valid UTF-8, with no control codes but line breaks and tabs. Other bytes become `\xE9`. JSON
/// keeps its meaning.
std::string for_terminal(std::string_view text);

/// An error or a notice for standard error, as valid UTF-8 on one line. A message that is meant to
/// have several lines indents one by two spaces; all after the first are then indented, so that
/// none can pass for a message of its own.
std::string printable_message(std::string_view message);

}  // namespace millrace
