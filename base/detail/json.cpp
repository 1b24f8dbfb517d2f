#include <istream>
#include <string>

#include <millrace/base/detail/json.hpp>

namespace millrace::detail {
namespace {

/// The parser's callback could tell too, but it takes quadratic time on a list of objects.
bool is_nested_too_deeply(std::string_view text) {
  std::int64_t depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size() && depth <= max_json_depth; ++i) {
    const char byte = text[i];
    if (byte == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (byte == '\\') ++i;
    } else if (byte == '[' || byte == '{') {
      ++depth;
    } else if (byte == ']' || byte == '}') {
      --depth;
    }
  }
  return depth > max_json_depth;
}

}  // namespace

JsonTooDeep::JsonTooDeep()
    : nlohmann::json::exception(
          0, ("it is nested more than " + std::to_string(max_json_depth) + " deep").c_str()) {}

template <class Json>
Json parse_json(std::string_view text) {
  if (is_nested_too_deeply(text)) throw JsonTooDeep();
  return Json::parse(text.begin(), text.end());
}

template <class Json>
Json json_or_null(std::string_view text) {
  try {
    return parse_json<Json>(text);
  } catch (const nlohmann::json::exception&) {
    return {};
  }
}

template <class Json>
Json json_or_null(const std::istream& in) {
  constexpr std::size_t most = std::size_t{64} << 20U;
  std::istream rest(in.rdbuf());
  std::string text;
  for (std::string block(std::size_t{1} << 16U, '\0'); rest && text.size() <= most;) {
    text.append(block, 0, rest.read(block.data(), std::ssize(block)).gcount());
  }
  return text.size() <= most ? json_or_null<Json>(text) : Json();
}

template nlohmann::json parse_json(std::string_view);
template nlohmann::json json_or_null(std::string_view);
template nlohmann::json json_or_null(const std::istream&);
template nlohmann::ordered_json parse_json(std::string_view);
template nlohmann::ordered_json json_or_null(std::string_view);
template nlohmann::ordered_json json_or_null(const std::istream&);

}  // namespace millrace::detail
