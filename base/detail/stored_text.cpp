#include <charconv>

#include <fmt/format.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/detail/utf8.hpp>

namespace millrace::detail {

std::string escape_bytes(std::string_view text) {
  std::string stored;
  for (std::size_t valid = 0; (valid = valid_utf8_length(text)) < text.size();) {
    stored.append(text.substr(0, valid)).push_back('\0');
    stored += fmt::format("{:02X}", static_cast<unsigned char>(text[valid]));
    text.remove_prefix(valid + 1);
  }
  return stored.append(text);
}

std::string unescape_bytes(std::string_view stored) {
  std::string text;
  for (std::size_t mark = 0; (mark = stored.find('\0')) != std::string_view::npos;) {
    const std::string_view digits = stored.substr(mark + 1, 2);
    unsigned byte = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16);
    const bool is_escape = byte >= 0x80;
    text.append(stored.substr(0, mark)).push_back(is_escape ? static_cast<char>(byte) : '\0');
    stored.remove_prefix(mark + (is_escape ? 3 : 1));
  }
  return text.append(stored);
}

std::string quoted_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : escape_bytes(text)) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    if (static_cast<unsigned char>(letter) < ' ' || letter == '\x7f') {
      quoted += fmt::format("\\u{:04x}", static_cast<int>(letter));
    } else {
      quoted += letter;
    }
  }
  return quoted + '"';
}

}  // namespace millrace::detail
