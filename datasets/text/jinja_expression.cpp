#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <ranges>
#include <utility>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/text/jinja.hpp>

namespace millrace::detail {
namespace {
using Json = nlohmann::json;

/// It bounds the parser's recursion.
constexpr std::size_t max_expression_tokens = 500;

bool is_in_jinja_name(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

std::vector<std::string_view> jinja_tokens(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!(text = jinja_stripped(text)).empty()) {
    std::size_t length = std::ranges::find_if_not(text, is_in_jinja_name) - text.begin();
    if (text[0] == '"' || text[0] == '\'') length = jinja_string_length(text);
    if (length == 0) length = is_one_of(text.substr(0, 2), {"==", "!=", "<=", ">="}) ? 2 : 1;
    tokens.push_back(text.substr(0, length));
    text.remove_prefix(length);
    if (tokens.size() > max_expression_tokens) jinja_lacks("an expression of over 500 parts");
  }
  return tokens;
}

std::string jinja_string(std::string_view quoted) {
  constexpr std::string_view escapes = "nrt\\'\"", meanings = "\n\r\t\\'\"";
  std::string text;
  for (std::size_t at = 1; at + 1 < quoted.size(); ++at) {
    const bool is_escape = quoted[at] == '\\';
    const std::size_t which = is_escape ? escapes.find(quoted[++at]) : 0;
    if (which == std::string::npos) jinja_lacks("the escape " + excerpt(quoted.substr(at - 1, 2)));
    text += is_escape ? meanings[which] : quoted[at];
  }
  return text;
}

/// Evaluates as it parses, by Jinja's precedence. A part that is not `live` is only skipped.
class JinjaExpression {
 public:
  JinjaExpression(std::string_view text, const JinjaScopes& scopes, std::size_t room)
      : text_(text), tokens_(jinja_tokens(text)), scopes_(scopes), room_(room) {}

  Json whole() {
    Json value = choice(true);
    expect("");
    return value;
  }

 private:
  std::string_view peek(std::size_t ahead = 0) const {
    return at_ + ahead < tokens_.size() ? tokens_[at_ + ahead] : "";
  }
  bool take(std::string_view token) { return peek() == token && ++at_ > 0; }
  void expect(std::string_view token) {
    if (!take(token)) jinja_lacks("the expression " + excerpt(text_));
  }
  std::string name() {
    if (peek().empty() || !is_in_jinja_name(peek()[0])) expect("a name");
    return std::string(tokens_[at_++]);
  }

  /// Whether an `if` follows in this expression, so that what comes first may not be wanted.
  bool is_choice() const {
    int depth = 0;
    for (const std::string_view token : tokens_ | std::views::drop(at_)) {
      depth += is_one_of(token, {"(", "[", "{"}) ? 1 : is_one_of(token, {")", "]", "}"}) ? -1 : 0;
      if (depth < 0 || (depth == 0 && (token == "," || token == ":"))) return false;
      if (depth == 0 && token == "if") return true;
    }
    return false;
  }

  Json choice(bool live) {
    if (!is_choice()) return either(live);
    const std::size_t start = at_;
    either(false);
    expect("if");
    const bool holds = jinja_truth(either(live));
    Json value = take("else") ? choice(live && !holds) : jinja_undefined();
    if (!live || !holds) return value;
    const std::size_t end = std::exchange(at_, start);
    value = either(true);
    at_ = end;
    return value;
  }

  Json either(bool live) {
    Json value = both(live);
    while (take("or")) {
      Json other = both(live && !jinja_truth(value));
      if (!jinja_truth(value)) value = std::move(other);
    }
    return value;
  }

  Json both(bool live) {
    Json value = negation(live);
    while (take("and")) {
      Json other = negation(live && jinja_truth(value));
      if (jinja_truth(value)) value = std::move(other);
    }
    return value;
  }

  Json negation(bool live) {
    if (take("not")) return !jinja_truth(negation(live));
    Json left = arithmetic(live, 0);
    const bool is_negated = peek(1) == "in" && take("not");
    if (!is_one_of(peek(), {"==", "!=", "<", ">", "<=", ">=", "in"})) return left;
    const std::string sign(tokens_[at_++]);
    const Json right = arithmetic(live, 0);
    return live && jinja_operate(sign, left, right) != is_negated;
  }

  Json arithmetic(bool live, std::size_t level) {
    constexpr std::array<std::string_view, 3> signs{"+-", "~", "*%"};
    if (level == signs.size()) return filtered(live);
    Json left = arithmetic(live, level + 1);
    while (peek().size() == 1 && signs.at(level).find(peek()) != std::string::npos) {
      const std::string sign(tokens_[at_++]);
      const Json right = arithmetic(live, level + 1);
      if (live) left = jinja_operate(sign, left, right);
    }
    return left;
  }

  Json filtered(bool live) {
    const bool is_negative = take("-");
    Json value = followed(live);
    if (live && is_negative) value = jinja_operate("-", 0, value);
    while (peek() == "|" || peek() == "is") {
      if (take("|")) {
        value = applied(name(), value, live);
        continue;
      }
      expect("is");
      const bool is_negated = take("not");
      const std::string test = name();
      value = live && jinja_test(test, value) != is_negated;
    }
    return value;
  }

  Json applied(const std::string& function, const Json& value, bool live) {
    const Json arguments = take("(") ? items(")", live) : Json::array();
    if (live && arguments.is_object()) jinja_lacks("named arguments of " + excerpt(function));
    return live ? jinja_apply(function, value, arguments) : Json();
  }

  Json followed(bool live) {
    Json value = primary(live);
    while (peek() == "." || peek() == "[") {
      if (take("[")) {
        value = subscript(value, live);
        continue;
      }
      expect(".");
      const std::string member = name();
      if (peek() == "(") {
        value = applied(member, value, live);
      } else if (live) {
        value =
            jinja_item(value, whole_number(member) ? Json(*whole_number(member)) : Json(member));
      }
    }
    return value;
  }

  Json subscript(const Json& value, bool live) {
    const Json first = peek() == ":" ? Json() : choice(live);
    const bool is_slice = take(":");
    const Json last = is_slice && peek() != "]" ? choice(live) : Json();
    expect("]");
    if (!live) return {};
    return is_slice ? jinja_slice(value, first, last) : jinja_item(value, first);
  }

  /// A list up to `end`, or an object if the items have names or keys.
  Json items(std::string_view end, bool live) {
    Json list = Json::array();
    Json named = Json::object();
    while (!take(end)) {
      const bool has_name = peek(1) == "=";
      Json first = has_name ? Json(name()) : choice(live);
      if (has_name || end == "}") {
        expect(has_name ? "=" : ":");
        named[live ? jinja_text(first) : ""] = choice(live);
      } else {
        list.push_back(std::move(first));
      }
      if (peek() != end) expect(",");
    }
    return named.empty() && end != "}" ? list : named;
  }

  Json called(const std::string& function, bool live) {
    Json arguments = items(")", live);
    if (!live) return {};
    if (function == "namespace") return arguments.is_object() ? arguments : Json::object();
    if (function != "raise_exception") jinja_lacks("the function " + excerpt(function));
    throw InputError("says: " + printable(jinja_text(jinja_item(arguments, 0))));
  }

  Json primary(bool live) {
    if (take("[")) return items("]", live);
    if (take("{")) return items("}", live);
    if (take("(")) {
      Json value = choice(live);
      if (!take(",")) return expect(")"), value;
      Json tuple = items(")", live);
      if (tuple.is_array()) tuple.insert(tuple.begin(), std::move(value));
      return tuple;
    }
    const auto is_at_string = [&] { return peek().starts_with('"') || peek().starts_with('\''); };
    if (is_at_string()) {
      std::string text;
      while (is_at_string()) text += jinja_string(tokens_[at_++]);
      return text;
    }
    const std::string word = name();
    if (take("(")) return called(word, live);
    if (const auto number = parse_exactly<std::int64_t>(word)) return *number;
    if (word == "true" || word == "True" || word == "false" || word == "False")
      return word.size() == 4;
    if (word == "none" || word == "None" || !live) return {};
    for (const Json& scope : scopes_ | std::views::reverse) {
      if (!scope.contains(word)) continue;
      copied_ += jinja_bytes(scope[word]);
      check_jinja_room(copied_, room_);
      return scope[word];
    }
    return jinja_undefined();
  }

  std::string_view text_;
  std::vector<std::string_view> tokens_;
  std::size_t at_ = 0;
  const JinjaScopes& scopes_;
  std::size_t room_, copied_ = 0;
};

}  // namespace

Json evaluate_jinja(std::string_view expression, const JinjaScopes& scopes, std::size_t room) {
  return JinjaExpression(expression, scopes, room).whole();
}

}  // namespace millrace::detail
