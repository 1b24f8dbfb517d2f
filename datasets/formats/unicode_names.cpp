#include <algorithm>
#include <cstdlib>
#include <format>
#include <memory>
#include <optional>

#include <utf8proc.h>

#include <millrace/datasets/formats/unicode_names.hpp>
#include <millrace/datasets/io/text.hpp>

namespace millrace::detail {
namespace {

/// Nothing if `name` is not UTF-8.
std::optional<std::string> in_form_c(std::string_view name) {
  if (std::ranges::all_of(name, [](unsigned char byte) { return byte < 0x80; })) {
    return std::string(name);
  }
  utf8proc_uint8_t* result = nullptr;
  const auto length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(name.data()), std::ssize(name),
                   &result, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (length < 0) return std::nullopt;
  return std::string(reinterpret_cast<const char*>(result), length);
}

}  // namespace

std::string composed(std::string_view name) {
  return in_form_c(name).value_or(std::string(name));
}

std::string name_as_text(std::string_view name, const std::filesystem::path& place,
                         const TextDecoding& decoding) {
  if (decoding.rules == ReadingRules::version_1) return to_utf8(name, place, decoding);
  if (auto text = in_form_c(name)) return std::move(*text);
  if (!decoding.encoding.empty()) return composed(to_utf8(name, place, decoding));
  std::string text;
  for (const unsigned char byte : name) {
    text += byte < 0x80 ? std::string(1, static_cast<char>(byte))
                        : std::format("\\x{:02X}", static_cast<unsigned>(byte));
  }
  return text;
}

}  // namespace millrace::detail
