#include <cstdint>

#include <fmt/format.h>
#include <utf8proc.h>

#include <millrace/base/printable.hpp>

namespace millrace {
namespace {

bool is_control_code(std::int32_t code) {
  // After C0, DEL and C1: the line separators with the bidi overrides, and the bidi isolates.
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

std::string spelling_of_control(std::int32_t code) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  return code < 0x20 ? fmt::format("\\x{:02X}", code) : fmt::format("\\u{:04X}", code);
}

struct Spared {
  std::string_view controls;
  bool stray_bytes = false;
};

std::string spelled_out(std::string_view text, const Spared& spared) {
  std::string shown;
  shown.reserve(text.size());
  while (!text.empty()) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    std::int32_t code = bytes[0];
    const auto length = code < 0x80 ? 1 : utf8proc_iterate(bytes, std::ssize(text), &code);
    const std::string_view character = text.substr(0, length > 0 ? length : 1);
    if (length < 0 && !spared.stray_bytes) {
      shown += fmt::format("\\x{:02X}", bytes[0]);
    } else if (length > 0 && is_control_code(code) &&
               spared.controls.find(character) == std::string_view::npos) {
      shown += spelling_of_control(code);
    } else {
      shown += character;
    }
    text.remove_prefix(character.size());
  }
  return shown;
}

}  // namespace

std::string printable(std::string_view name) {
  return spelled_out(name, {.stray_bytes = true});
}

std::string for_terminal(std::string_view text) {
  return spelled_out(text, {.controls = "\n\t"});
}

std::string printable_message(std::string_view message) {
  const bool has_lines = message.find("\n  ") != std::string_view::npos;
  const std::string text = spelled_out(message, {.controls = has_lines ? "\n" : ""});
  std::string indented;
  for (std::size_t i = 0; i < text.size(); ++i) {
    indented += text[i];
    if (text[i] == '\n' && text.compare(i + 1, 2, "  ") != 0) indented += "  ";
  }
  return indented;
}

}  // namespace millrace
