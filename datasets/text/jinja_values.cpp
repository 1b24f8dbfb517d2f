#include <algorithm>
#include <cstdint>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/text/jinja.hpp>

namespace millrace::detail {
namespace {
using Json = nlohmann::json;

bool is_python_space(char32_t code) {
  return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ') ||
         (code >= 0x2000 && code <= 0x200a) ||
         std::u32string_view(U"\x85\xa0\x1680\x2028\x2029\x202f\x205f\x3000").find(code) !=
             std::string::npos;
}

std::string kind_of_value(const Json& value) {
  return value.is_discarded() ? "an undefined value" : fmt::format("a JSON {}", value.type_name());
}

bool are_same_values(const Json& left, const Json& right) {
  if (left.is_boolean() && right.is_number()) return Json(left == true ? 1 : 0) == right;
  if (left.is_number() && right.is_boolean()) return are_same_values(right, left);
  return (left.is_discarded() && right.is_discarded()) || left == right;
}

bool value_holds(const Json& whole, const Json& part) {
  if (whole.is_string() && part.is_string()) {
    return jinja_text(whole).find(jinja_text(part)) != std::string::npos;
  }
  if (whole.is_object()) return part.is_string() && whole.contains(jinja_text(part));
  if (whole.is_discarded()) return false;
  if (!whole.is_array()) jinja_lacks("'in' with " + kind_of_value(whole));
  return std::any_of(whole.begin(), whole.end(),
                     [&](const Json& item) { return are_same_values(item, part); });
}

Json operate_on_integers(const std::string& sign, std::int64_t left, std::int64_t right) {
  constexpr std::int64_t most = std::int64_t{1} << 31U;
  if (std::max(left, right) > most || std::min(left, right) < -most) jinja_lacks("huge numbers");
  if (sign == "+") return left + right;
  if (sign == "-") return left - right;
  if (sign == "*") return left * right;
  if (sign == "%" && right != 0) return ((left % right) + right) % right;
  if (sign == "<") return left < right;
  if (sign == ">") return left > right;
  if (sign == "<=") return left <= right;
  if (sign == ">=") return left >= right;
  jinja_lacks(fmt::format("{} {} {}", left, sign, right));
}

/// Null if there is no such filter or method.
Json apply_to_text(const std::string& name, const std::string& text, const Json& arguments) {
  if (arguments.empty()) {
    if (name == "trim" || name == "strip") return jinja_stripped(text);
    if (name == "lstrip") return jinja_stripped(text, true, false);
    if (name == "rstrip") return jinja_stripped(text, false, true);
    if (name == "length")
      return std::ssize(text) - std::ranges::count_if(text, continues_character);
    const auto is_small = [](char letter) { return letter >= 'a' && letter <= 'z'; };
    // For a role's name. Other texts need Unicode's cases.
    if (!text.empty() && std::ranges::all_of(text, is_small)) {
      const auto capital = [](char letter) { return static_cast<char>(letter - 'a' + 'A'); };
      std::string capitals = text;
      std::ranges::transform(text, capitals.begin(), capital);
      if (name == "upper") return capitals;
      if (name == "capitalize" || name == "title") return capitals[0] + text.substr(1);
    }
  } else if (arguments.size() == 1 && arguments[0].is_string()) {
    if (name == "startswith") return text.starts_with(jinja_text(arguments[0]));
    if (name == "endswith") return text.ends_with(jinja_text(arguments[0]));
  }
  return {};
}

}  // namespace

void jinja_lacks(const std::string& what) {
  throw InputError("uses " + what + ", which Millrace does not have");
}

std::size_t jinja_bytes(const Json& value) {
  std::size_t bytes = 64 + (value.is_string() ? value.get_ref<const std::string&>().size() : 0);
  if (!value.is_structured()) return bytes;
  for (auto part = value.begin(); part != value.end(); ++part) {
    bytes += jinja_bytes(*part) + (value.is_object() ? part.key().size() : 0);
  }
  return bytes;
}

void check_jinja_room(std::size_t bytes, std::size_t room) {
  if (bytes <= room) return;
  throw InputError(fmt::format("builds values of over {} MiB for one conversation", room >> 20U));
}

std::size_t jinja_string_length(std::string_view text) {
  for (std::size_t at = 1; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    if (text[at] == text[0]) return at + 1;
  }
  throw InputError("has a string with no end: " + excerpt(text));
}

std::string_view jinja_stripped(std::string_view text, bool left, bool right) {
  while (left && !text.empty() && is_python_space(first_character(text).code)) {
    text.remove_prefix(first_character(text).length);
  }
  while (right && !text.empty()) {
    std::size_t last = text.size() - 1;
    while (last > 0 && continues_character(text[last])) --last;
    if (!is_python_space(first_character(text.substr(last)).code)) break;
    text = text.substr(0, last);
  }
  return text;
}

Json jinja_undefined() {
  return Json::value_t::discarded;
}

bool jinja_truth(const Json& value) {
  if (value.is_string()) return !jinja_text(value).empty();
  return !value.is_discarded() && !value.empty() && value != false && value != 0;
}

std::string jinja_text(const Json& value) {
  if (value.is_string()) return value;
  if (value.is_discarded()) return "";
  if (value.is_null()) return "None";
  if (value.is_boolean()) return value == true ? "True" : "False";
  if (!value.is_number_integer()) jinja_lacks("the text of " + kind_of_value(value));
  return value.dump();
}

Json jinja_item(const Json& value, const Json& key) {
  if (value.is_discarded() || (value.is_string() && !key.is_string())) {
    jinja_lacks("an item of " + kind_of_value(value));
  }
  if (key.is_string() && value.contains(jinja_text(key))) return value[jinja_text(key)];
  if (!value.is_array() || !key.is_number_integer()) return jinja_undefined();
  const std::int64_t index = key.get<std::int64_t>() + (key < 0 ? std::ssize(value) : 0);
  return index >= 0 && index < std::ssize(value) ? value[index] : jinja_undefined();
}

Json jinja_slice(const Json& list, const Json& first, const Json& last) {
  if (!list.is_array()) jinja_lacks("a slice of " + kind_of_value(list));
  const std::int64_t size = std::ssize(list);
  const auto place = [&](const Json& given, std::int64_t otherwise) {
    if (given.is_null()) return otherwise;
    if (!given.is_number_integer()) jinja_lacks("a slice by " + kind_of_value(given));
    return std::clamp<std::int64_t>(given.get<std::int64_t>() + (given < 0 ? size : 0), 0, size);
  };
  Json part = Json::array();
  for (std::int64_t i = place(first, 0); i < place(last, size); ++i) part.push_back(list[i]);
  return part;
}

Json jinja_operate(const std::string& sign, const Json& left, const Json& right) {
  if (sign == "==" || sign == "!=") return are_same_values(left, right) == (sign == "==");
  if (sign == "in") return value_holds(right, left);
  if (sign == "~" || (sign == "+" && left.is_string() && right.is_string())) {
    return jinja_text(left) + jinja_text(right);
  }
  if (left.is_number_integer() && right.is_number_integer()) {
    return operate_on_integers(sign, left, right);
  }
  if (sign != "+" || !left.is_array() || !right.is_array()) {
    jinja_lacks(fmt::format("'{}' on {} and {}", sign, kind_of_value(left), kind_of_value(right)));
  }
  Json both = left;
  both.insert(both.end(), right.begin(), right.end());
  return both;
}

Json jinja_apply(const std::string& name, const Json& value, const Json& arguments) {
  if (value.is_string()) {
    Json result = apply_to_text(name, value, arguments);
    if (!result.is_null()) return result;
  }
  if (name == "default" && arguments.size() == 1)
    return value.is_discarded() ? arguments[0] : value;
  if (name == "get" && value.is_object() && !arguments.empty()) {
    const Json found = jinja_item(value, arguments[0]);
    return !found.is_discarded() ? found : arguments.size() > 1 ? arguments[1] : Json();
  }
  if (arguments.empty()) {
    if (name == "string") return jinja_text(value);
    if (name == "length" && value.is_structured()) return value.size();
    if (name == "list" && value.is_array()) return value;
    if (name == "first" || name == "last") return jinja_item(value, name == "first" ? 0 : -1);
  }
  jinja_lacks(excerpt(name) + " on " + kind_of_value(value));
}

bool jinja_test(const std::string& name, const Json& value) {
  if (name == "defined" || name == "undefined") return value.is_discarded() == (name != "defined");
  if (name == "none") return value.is_null();
  if (name == "string") return value.is_string();
  if (name == "mapping") return value.is_object();
  if (name == "true" || name == "false") return value == Json(name == "true");
  if (name != "iterable") jinja_lacks("the test " + excerpt(name));
  return value.is_structured() || value.is_string() || value.is_discarded();
}

}  // namespace millrace::detail
