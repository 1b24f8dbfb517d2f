#pragma once

// The one way to parse JSON. Copying, comparing and printing a value recurse, so its depth is
// limited here. `Json` is `nlohmann::json` or `nlohmann::ordered_json`.

#include <iosfwd>
#include <string_view>

#include <nlohmann/json.hpp>

namespace millrace::detail {

constexpr int max_json_depth = 512;

/// A `Json::exception` for arrays and objects that are nested over `max_json_depth` deep.
class JsonTooDeep : public nlohmann::json::exception {
 public:
  JsonTooDeep();
};

/// Throws `Json::exception`.
template <class Json = nlohmann::json>
Json parse_json(std::string_view text);

/// Null where `parse_json` would throw.
template <class Json = nlohmann::json>
Json json_or_null(std::string_view text);

/// Also null if the stream cannot be read, or holds over 64 MiB.
template <class Json = nlohmann::json>
Json json_or_null(const std::istream& in);

}  // namespace millrace::detail
