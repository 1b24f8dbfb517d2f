#include <algorithm>
#include <cmath>
#include <sstream>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/io/local_path.hpp>
#include <millrace/training/options/values.hpp>

namespace millrace::detail {
namespace {

template <class T>
struct ElementOf {
  using Type = T;
};
template <class T>
struct ElementOf<std::optional<T>> : ElementOf<T> {};
template <class T>
struct ElementOf<std::vector<T>> : ElementOf<T> {};

template <class T>
constexpr bool is_list = std::is_same_v<T, std::vector<typename ElementOf<T>::Type>>;

// Numbers are decimal: 010 is ten.
template <class T>
T read_word(const Option& option, const std::string& word) {
  if constexpr (std::is_same_v<T, std::string>) {
    if (!word.empty() || option.traits.may_be_empty) return word;
    throw InputError(option.flag() + " is empty; give it a value, or leave it out");
  } else if constexpr (std::is_same_v<T, bool>) {
    if (word == "true" || word == "false") return word == "true";
    throw InputError(option.flag() + " must be true or false, not '" + word + "'");
  } else {
    std::string digits = word.substr(word.starts_with('+') ? 1 : 0);
    std::erase(digits, '_');
    const auto number = parse_exactly<T>(digits);
    if (number && std::isfinite(static_cast<double>(*number))) return *number;
    throw InputError(fmt::format("{} must be a {}number{}, not '{}'", option.flag(),
                                 std::is_integral_v<T> ? "whole " : "",
                                 std::is_unsigned_v<T> ? " from 0" : "", word));
  }
}

template <class T>
void add_words(const T& value, Words& words) {
  if constexpr (is_list<T>) {
    for (const auto& one : value) add_words(one, words);
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!value.empty()) words.push_back(value);
  } else if constexpr (std::is_arithmetic_v<T>) {
    words.push_back(fmt::format("{}", value));
  } else if (value) {
    add_words(*value, words);
  }
}

}  // namespace

Words split(std::string_view text, char separator) {
  Words parts;
  std::istringstream list{std::string(text)};
  for (std::string part; std::getline(list, part, separator);) parts.push_back(part);
  return parts;
}

bool is_among(std::string_view word, std::string_view choices) {
  return std::ranges::count(split(choices, '|'), word) > 0;
}

std::string in_prose(const Words& words, const std::string& last_joint) {
  std::string text;
  for (const std::string& word : words) {
    text += (text.empty() ? "" : &word == &words.back() ? last_joint : ", ") + word;
  }
  return text;
}

ValueKind kind_of(const Option& option) {
  const auto kind = []<class T>(T*) {
    using Element = ElementOf<T>::Type;
    if (std::is_same_v<Element, bool>) return ValueKind::flag;
    if (std::is_integral_v<Element>) return ValueKind::whole_number;
    return std::is_floating_point_v<Element> ? ValueKind::number : ValueKind::text;
  };
  return std::visit(kind, option.field);
}

bool takes_list(const Option& option) {
  return std::visit([]<class T>(T*) { return is_list<T>; }, option.field);
}

Words words_of(const Option& option) {
  Words words;
  std::visit([&](const auto* field) { add_words(*field, words); }, option.field);
  return words;
}

void assign(const Option& option, const Words& words) {
  const bool names_file = option.traits.is_path || is_among(option.value, "FILE|DIR|PATH|FROM");
  if (names_file && !is_among(option.key(), "data|val-data")) {
    for (const std::string& word : words) {
      if (!word.starts_with("hf:")) require_local_path(word, option.flag());
    }
  }
  const auto read = [&]<class T>(T* field) {
    using Element = ElementOf<T>::Type;
    *field = T{};
    for (const std::string& word : words) {
      if constexpr (is_list<T>) {
        for (const std::string& part : split(word, ','))
          field->push_back(read_word<Element>(option, part));
      } else if (&word == &words.back()) {
        *field = read_word<Element>(option, word);
      }
    }
  };
  std::visit(read, option.field);
}

void assign(const Options& options, const Config& config) {
  for (const Option& option : options) {
    if (const auto found = config.find(option.key()); found != config.end())
      assign(option, found->second);
  }
}

Words normalized(const Option& option, const Words& words) {
  if (kind_of(option) == ValueKind::text || words.empty()) return words;
  const auto through_a_copy = [&]<class T>(T*) {
    T value{};
    Option copy = option;
    copy.field = &value;
    assign(copy, words);
    return words_of(copy);
  };
  return std::visit(through_a_copy, option.field);
}

const Option* find_option(const Options& options, const std::string& key) {
  for (const Option& option : options) {
    if (std::ranges::count(split(option.flags, ','), "--" + key) > 0) return &option;
  }
  return nullptr;
}

std::string word_of(const Config& config, const std::string& key) {
  const auto found = config.find(key);
  return found == config.end() || found->second.empty() ? "" : found->second.back();
}

}  // namespace millrace::detail
