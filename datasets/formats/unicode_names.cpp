#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>

#include <fmt/format.h>
#include <utf8proc.h>

#include <millrace/datasets/formats/unicode_names.hpp>
#include <millrace/datasets/io/text_file.hpp>

namespace millrace::detail {
namespace {

/// Nothing if `name` is not UTF-8.
std::optional<std::string> normalised(std::string_view name, int more_options = 0) {
  utf8proc_uint8_t* result = nullptr;
  const auto length = utf8proc_map(
      reinterpret_cast<const utf8proc_uint8_t*>(name.data()), std::ssize(name), &result,
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | more_options));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (length < 0) return std::nullopt;
  return std::string(reinterpret_cast<const char*>(result), length);
}

bool is_ascii_name(std::string_view name) {
  return std::ranges::all_of(name, [](unsigned char byte) { return byte < 0x80; });
}

}  // namespace

std::string composed(std::string_view name) {
  if (is_ascii_name(name)) return std::string(name);
  constexpr std::string_view no_break_space = "\u00A0";
  std::string text = normalised(name).value_or(std::string(name));
  for (std::size_t at = 0; (at = text.find(no_break_space, at)) != std::string::npos;) {
    text.replace(at, no_break_space.size(), " ");
  }
  return text;
}

std::string folded(std::string_view name, bool keeps_case) {
  const int letters = keeps_case ? 0 : UTF8PROC_CASEFOLD | UTF8PROC_IGNORE;
  return normalised(name, UTF8PROC_COMPAT | letters).value_or(std::string(name));
}

std::string name_as_text(std::string_view name, const std::filesystem::path& place,
                         const TextDecoding& decoding) {
  if (decoding.rules == ReadingRules::version_1) return to_utf8(name, place, decoding);
  if (is_ascii_name(name) || normalised(name)) return composed(name);
  if (!decoding.encoding.empty()) return composed(to_utf8(name, place, decoding));
  std::string text;
  for (const unsigned char byte : name) {
    text += byte < 0x80 ? std::string(1, static_cast<char>(byte))
                        : fmt::format("\\x{:02X}", static_cast<unsigned>(byte));
  }
  return text;
}

}  // namespace millrace::detail
