#include <charconv>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/training/options/values.hpp>

namespace millrace {
namespace {
using detail::ValueKind;

void check_word(const Option& option, const std::string& word) {
  if (detail::kind_of(option) == ValueKind::flag) return;
  if (option.value.find('|') != std::string::npos && !detail::is_among(word, option.value)) {
    throw InputError(
        fmt::format("{} must be one of {}, not '{}'", option.flag(), option.value, word));
  }
  if (detail::kind_of(option) == ValueKind::text) return;
  double value = 0;
  std::from_chars(word.data(), word.data() + word.size(), value);
  const double least = option.traits.least;
  const double most = option.traits.most;
  if (value >= least && value <= most) return;
  throw InputError(fmt::format("{} must be {} {:g}, not {}", option.flag(),
                               value < least               ? "at least"
                               : most == detail::below_one ? "below"
                                                           : "at most",
                               value < least ? least : most, word));
}

}  // namespace

Option::Option(Field field, std::string_view flags, std::string_view value, std::string_view help,
               const OptionTraits& traits)
    : field(field), flags(flags), value(value), help(help), traits(traits) {
  if (!flags.starts_with("--") || flag().size() < 3) {
    throw Error(
        fmt::format("an option's first flag must be a long one, as --units, not '{}'", flags));
  }
}

std::string Option::flag() const {
  return flags.substr(0, flags.find(','));
}

std::string Option::key() const {
  return flag().substr(2);
}

Options joined(std::initializer_list<Options> lists, std::string_view group) {
  Options all;
  for (const Options& list : lists) all.insert(all.end(), list.begin(), list.end());
  if (group.empty()) return all;
  for (Option& option : all) option.group = group;
  return all;
}

void check_values(const Options& options) {
  for (const Option& option : options) {
    for (const std::string& word : detail::words_of(option)) check_word(option, word);
  }
}

}  // namespace millrace
