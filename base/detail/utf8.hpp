#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail {

constexpr char32_t code_point_count = 0x110000;

struct Utf8Character {
  enum class State : std::uint8_t { whole, cut_off, bad };

  char32_t code = 0;
  /// Unless it is whole: the bytes that could start a character, at least one.
  std::uint8_t length = 1;
  State state = State::whole;

  bool whole() const { return state == State::whole; }
};

inline bool continues_character(char byte) {
  return (static_cast<std::uint8_t>(byte) & 0xc0U) == 0x80;
}

/// `text` is not empty. Overlong forms and surrogates are bad.
inline Utf8Character first_character(std::string_view text) {
  using State = Utf8Character::State;
  const unsigned lead = static_cast<std::uint8_t>(text[0]);
  if (lead < 0x80) return {.code = lead};
  if (lead < 0xc2 || lead > 0xf4) return {.state = State::bad};
  const std::uint8_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  char32_t code = lead & (0x7fU >> length);
  for (std::uint8_t i = 1; i < length; ++i, low = 0x80, high = 0xbf) {
    if (i == text.size()) return {.length = i, .state = State::cut_off};
    const unsigned byte = static_cast<std::uint8_t>(text[i]);
    if (byte < low || byte > high) return {.length = i, .state = State::bad};
    code = (code << 6U) | (byte & 0x3fU);
  }
  return {.code = code, .length = length};
}

/// Calls `visit(code)` for each character of `text`, with 0 for bytes that are none.
template <class Visit>
void for_each_character(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    visit(character.code);
    text.remove_prefix(character.length);
  }
}

/// How many bytes at the start of `text` are whole characters.
std::size_t valid_utf8_length(std::string_view text);

/// Whether `text` is UTF-8, but for a character that its end may cut off.
bool starts_as_utf8(std::string_view text);

std::string utf8_of(char32_t code);

class CharacterSet {
 public:
  void add(std::string_view text);
  /// Each character once, in the order of their code points.
  std::string text() const;

 private:
  std::vector<std::uint8_t> seen_ = std::vector<std::uint8_t>(code_point_count);
};

}  // namespace millrace::detail
