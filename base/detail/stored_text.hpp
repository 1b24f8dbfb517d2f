#pragma once

// JSON and TOML hold only UTF-8, but a path holds any bytes. So each byte that is not UTF-8 is
// stored as U+0000, which no path can hold, and two hex digits: `"caf\u0000E9"`.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <millrace/base/printable.hpp>

namespace millrace::detail {

/// Valid UTF-8. Text that is so already stays as it is.
std::string escape_bytes(std::string_view text);
std::string unescape_bytes(std::string_view stored);

/// `escape_bytes(text)` as a string in quotes, which is valid both in JSON and in TOML.
std::string quoted_string(std::string_view text);

/// `Json` is one of nlohmann's types. Keys are not changed.
template <class Json>
Json with_strings_changed(Json json, std::string (*change)(std::string_view)) {
  for (std::vector<Json*> waiting{&json}; !waiting.empty();) {
    Json& value = *waiting.back();
    waiting.pop_back();
    if (auto* text = value.template get_ptr<std::string*>()) *text = change(*text);
    if (!value.is_structured()) continue;
    for (Json& inner : value) waiting.push_back(&inner);
  }
  return json;
}

/// JSON that keeps every byte of its string values, and that a terminal can show.
template <class Json>
std::string dump_json(Json json, int indent = -1) {
  return for_terminal(with_strings_changed(std::move(json), escape_bytes)
                          .dump(indent, ' ', false, Json::error_handler_t::replace));
}

/// For what `dump_json` wrote, once it is parsed: its strings as they were.
template <class Json>
Json unescape_json(Json parsed) {
  return with_strings_changed(std::move(parsed), unescape_bytes);
}

}  // namespace millrace::detail
