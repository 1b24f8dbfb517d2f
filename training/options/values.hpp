// Options' values as words.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/training/option.hpp>

namespace millrace::detail {

/// A value as it is typed: no word if it is not set, and several for a list.
using Words = std::vector<std::string>;
/// By the options' keys.
using Config = std::map<std::string, Words>;

/// Limits that many options share.
inline constexpr double most_count = 1e9;
inline constexpr double most_side = 8192;
inline constexpr double below_one = 1 - 1e-7;

Words split(std::string_view text, char separator);
/// Whether `word` is among choices such as "sgd|adam".
bool is_among(std::string_view word, std::string_view choices);
/// As "a, b and c".
std::string in_prose(const Words& words, const std::string& last_joint = " and ");

enum class ValueKind : std::uint8_t { flag, whole_number, number, text };
ValueKind kind_of(const Option& option);
bool takes_list(const Option& option);

/// The same value always gives the same words.
Words words_of(const Option& option);
/// Unless it takes a list, the last word counts. Throws `InputError`.
void assign(const Option& option, const Words& words);
/// Assigns those of the options that `config` has.
void assign(const Options& options, const Config& config);
/// `words_of` the value that these words stand for.
Words normalized(const Option& option, const Words& words);

/// By its key, or by another of its long flags; null if there is none.
const Option* find_option(const Options& options, const std::string& key);
/// The last word for a key; empty if there is none.
std::string word_of(const Config& config, const std::string& key);

}  // namespace millrace::detail
