#pragma once

// The part of Jinja that chat templates use, with Transformers' `trim_blocks` and `lstrip_blocks`.
// What it lacks is refused once it is reached, by an InputError that reads on from "the template".

#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

namespace millrace::detail {

/// `variables` is an object.
std::string render_jinja(std::string_view source, nlohmann::json variables);

// The rest is for jinja*.cpp. A value is JSON, and a discarded one is Jinja's undefined.

/// Objects of variables, the innermost last.
using JinjaScopes = std::vector<nlohmann::json>;

/// In jinja_expression.cpp. Its copies of variables may take `room` bytes in all.
nlohmann::json evaluate_jinja(std::string_view expression, const JinjaScopes& scopes,
                              std::size_t room);

// These are in jinja_values.cpp.

/// Throws: "uses `what`, which Millrace does not have".
[[noreturn]] void jinja_lacks(const std::string& what);
/// About the memory that it takes.
std::size_t jinja_bytes(const nlohmann::json& value);
/// Throws if `bytes` are more than `room`.
void check_jinja_room(std::size_t bytes, std::size_t room);
/// The length of a string with its quotes, at the start of `text`.
std::size_t jinja_string_length(std::string_view text);
/// Without Python's white space at the chosen ends.
std::string_view jinja_stripped(std::string_view text, bool left = true, bool right = true);

nlohmann::json jinja_undefined();
bool jinja_truth(const nlohmann::json& value);
/// As `{{ }}` prints it.
std::string jinja_text(const nlohmann::json& value);
/// `value[key]`, which may be undefined.
nlohmann::json jinja_item(const nlohmann::json& value, const nlohmann::json& key);
/// `list[first:last]`, where either may be null.
nlohmann::json jinja_slice(const nlohmann::json& list, const nlohmann::json& first,
                           const nlohmann::json& last);
nlohmann::json jinja_operate(const std::string& sign, const nlohmann::json& left,
                             const nlohmann::json& right);
/// A filter, or a method of a string or an object.
nlohmann::json jinja_apply(const std::string& name, const nlohmann::json& value,
                           const nlohmann::json& arguments);
/// `value is name`.
bool jinja_test(const std::string& name, const nlohmann::json& value);

}  // namespace millrace::detail
