// Numbers are written with the fewest digits that read back exactly.
#define TOML_FLOAT_CHARCONV 1

#include <algorithm>
#include <sstream>
#include <utility>

#include <fmt/format.h>
#include <toml++/toml.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/stages/detail/run_files.hpp>
#include <millrace/training/options/toml.hpp>

namespace millrace::detail {
namespace {

// TOML holds only UTF-8, and no integer past 2^63. Runs of version 0.1.0 wrote paths' bytes and
// seeds as they were.
std::string as_valid_toml(const std::string& text) {
  if (text.find('\0') != std::string::npos)
    throw InputError("it is not UTF-8 text; save it as that");
  std::string valid;
  const char line_end = text.find('\n') == std::string::npos ? '\r' : '\n';
  for (std::string line : split(escape_bytes(text), line_end)) {
    // Tables are freed by recursion.
    if (std::ranges::count(line, '.') > 512) throw InputError("a line has more than 512 dots");
    for (std::size_t at = 0; (at = line.find('\0', at)) != std::string::npos;)
      line.replace(at, 1, "\\u0000");
    if (line.ends_with('\r')) line.pop_back();
    const std::string seed = "seed = ";
    if (line.starts_with(seed) &&
        line.find_first_not_of("0123456789", seed.size()) == std::string::npos) {
      line.insert(seed.size(), "\"") += '"';
    }
    valid += line + '\n';
  }
  return valid;
}

void add_toml_words(const std::string& key, const toml::node& node, Words& words) {
  if (const toml::array* list = node.as_array()) {
    for (const toml::node& one : *list) add_toml_words(key, one, words);
  } else if (node.is_string()) {
    words.push_back(unescape_bytes(node.ref<std::string>()));
  } else if (node.is_boolean()) {
    words.push_back(fmt::format("{}", node.ref<bool>()));
  } else if (node.is_integer()) {
    words.push_back(fmt::format("{}", node.ref<std::int64_t>()));
  } else if (node.is_floating_point()) {
    words.push_back(fmt::format("{}", node.ref<double>()));
  } else {
    throw InputError(node.is_table()
                         ? "the table [" + key + "] means nothing here; use [train], or none"
                         : excerpt(key) + " is a date or a time; write text in quotes");
  }
}

void add_toml_table(const toml::table& table, Config& config) {
  for (const auto& [key, node] : table) {
    if (key == "train" && node.is_table()) {
      add_toml_table(*node.as_table(), config);
    } else {
      add_toml_words(std::string(key), node, config[std::string(key)]);
    }
  }
}

std::string explain_toml_error(const toml::parse_error& error, const std::string& text) {
  const std::size_t number = error.source().begin.line;
  const Words lines = split(text, '\n');
  std::string cause = fmt::format("line {}: {}", number, error.description());
  const std::size_t mark =
      number - 1 < lines.size() ? lines[number - 1].find('=') : std::string::npos;
  if (mark == std::string::npos) return cause;
  return fmt::format(
      "{} must have one value; write decimals with a point, text in quotes, and a list in brackets "
      "({})",
      excerpt(trimmed(lines[number - 1].substr(0, mark))), cause);
}

template <class T>
std::string written_as_toml(T value) {
  std::ostringstream text;
  text << toml::toml_formatter(toml::value(std::move(value)),
                               toml::format_flags::allow_unicode_strings);
  return for_terminal(text.view());
}

std::string toml_word(ValueKind kind, const std::string& word) {
  if (kind == ValueKind::flag) return written_as_toml(word == "true");
  const auto whole = parse_exactly<std::int64_t>(word);
  if (whole && kind != ValueKind::text) return written_as_toml(*whole);
  const auto number = parse_exactly<double>(word);
  if (number && kind == ValueKind::number) return written_as_toml(*number);
  return written_as_toml(escape_bytes(word));
}

}  // namespace

Config parse_toml(std::string text, const std::string& name) {
  Config config;
  try {
    text = as_valid_toml(text);
    add_toml_table(toml::parse(text), config);
  } catch (const toml::parse_error& error) {
    throw InputError(name + ": " + explain_toml_error(error, text));
  } catch (const InputError& error) {
    throw InputError(name + ": " + error.what());
  }
  return config;
}

std::string toml_value(const Option& option, const Words& words) {
  std::string text;
  for (const std::string& word : words)
    text += (text.empty() ? "" : ", ") + toml_word(kind_of(option), word);
  return takes_list(option) && !words.empty() ? "[" + text + "]" : text;
}

std::string to_toml(const std::string& app, const Options& options) {
  std::string text = fmt::format("{}\napp = {}\n", config_heading, toml_word(ValueKind::text, app));
  std::string_view group;
  for (const Option& option : options) {
    const std::string value = toml_value(option, words_of(option));
    if (value.empty()) continue;
    if (std::exchange(group, option.group) != option.group) text += fmt::format("\n# {}\n", group);
    text += fmt::format("{} = {}\n", option.key(), value);
  }
  return text;
}

}  // namespace millrace::detail
