#include <cstring>

#include <millrace/base/detail/utf8.hpp>

namespace millrace::detail {

std::size_t valid_utf8_length(std::string_view text) {
  constexpr std::uint64_t high_bits = 0x8080808080808080;
  std::size_t at = 0;
  while (at < text.size()) {
    std::uint64_t eight = high_bits;
    if (at + sizeof eight <= text.size()) std::memcpy(&eight, &text[at], sizeof eight);
    if ((eight & high_bits) == 0) {
      at += sizeof eight;
      continue;
    }
    const Utf8Character character = first_character(text.substr(at));
    if (!character.whole()) break;
    at += character.length;
  }
  return at;
}

bool starts_as_utf8(std::string_view text) {
  text.remove_prefix(valid_utf8_length(text));
  return text.empty() || first_character(text).state == Utf8Character::State::cut_off;
}

std::string utf8_of(char32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  const unsigned length = code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
  std::string bytes(length, '\0');
  for (unsigned i = length - 1; i > 0; --i, code >>= 6U) {
    bytes[i] = static_cast<char>(0x80U | (code & 0x3fU));
  }
  bytes[0] = static_cast<char>((0xf00U >> length) | code);
  return bytes;
}

void CharacterSet::add(std::string_view text) {
  for_each_character(text, [seen = seen_.data()](char32_t code) { seen[code] = 1; });
}

std::string CharacterSet::text() const {
  std::string text;
  for (char32_t code = 0; code < code_point_count; ++code) {
    if (seen_[code] != 0) text += utf8_of(code);
  }
  return text;
}

}  // namespace millrace::detail
