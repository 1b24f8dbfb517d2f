#pragma once

#include <algorithm>
#include <string>

namespace millrace::detail {

/// Users' text for a terminal: on one line, and with nothing in it that a terminal would obey.
inline std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, '?');
  return text;
}

}  // namespace millrace::detail
