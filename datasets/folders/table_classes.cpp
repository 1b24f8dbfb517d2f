#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/csv/rows.hpp>
#include <millrace/datasets/folders/table_classes.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>

namespace millrace::detail::layouts {
namespace {

/// Numbers mean positions only if all labels are numbers; else "7" is a name like any other.
bool has_only_numbers(const LabelTable& table) {
  return std::ranges::all_of(
      table.labels, [](const LabelLine& one) { return one.line == 0 || one.number().has_value(); });
}

/// Each label, with a line that has it.
std::map<std::string_view, std::int64_t> distinct_labels(const LabelTable& table) {
  std::map<std::string_view, std::int64_t> lines;
  for (const LabelLine& one : table.labels) {
    if (one.line > 0) lines.emplace(one.label, one.line);
  }
  return lines;
}

std::string place_of_line(const LabelTable& table, std::int64_t line) {
  return fmt::format("{}, line {}", table.file.string(), line);
}

/// A slip of the hand would become a class of its own.
void refuse_slips(const LabelTable& table, const std::map<std::string_view, std::int64_t>& labels) {
  constexpr std::string_view cure = "correct it, or list the classes in a file for --classes";
  std::map<std::string, std::string_view> spellings;
  for (const auto& [label, line] : labels) {
    std::string key = folded(label);
    if (key.ends_with('.')) key.pop_back();
    const auto [other, is_new] = spellings.emplace(key, label);
    // Capital and small letters are classes of handwriting.
    const bool is_letter = label.size() <= 2 && !is_number(key);
    if (is_new || is_letter) continue;
    refuse(place_of_line(table, line), "the label {} is {} in line {}; {}", excerpt(label),
           excerpt(other->second), labels.at(other->second), cure);
  }
  const auto is_word = [](const LabelLine& one) { return one.line > 0 && !is_number(one.label); };
  if (table.count_labelled() < 10 || std::ranges::count_if(table.labels, is_word) != 1) return;
  const LabelLine& odd = *std::ranges::find_if(table.labels, is_word);
  refuse(place_of_line(table, odd.line), "the label {} is the only one that is no number; {}",
         excerpt(odd.label), cure);
}

}  // namespace

std::vector<ImageClass> classes_in(const LabelTable& table, ReadingRules rules) {
  const auto labels = distinct_labels(table);
  std::vector<ImageClass> classes;
  if (has_only_numbers(table)) {
    std::set<std::int64_t> numbers;
    for (const LabelLine& one : table.labels) {
      if (one.line > 0) numbers.insert(one.number().value_or(0));
    }
    if (rules != ReadingRules::version_1) {
      for (const auto number : numbers) classes.push_back({std::to_string(number)});
      return classes;
    }
    if (*numbers.rbegin() < max_classes) return numbered_classes(*numbers.rbegin() + 1);
  }
  for (const auto& name : table.one_hot) {
    if (labels.contains(name)) classes.push_back({name});
  }
  if (!classes.empty()) return classes;
  for (const auto& [name, line] : labels) classes.push_back({std::string(name)});
  return classes;
}

void refuse_other_than_classes(const LabelTable& table) {
  if (!table.one_hot.empty()) return;
  const auto labels = distinct_labels(table);
  const auto refuse_label = [&](std::string_view label, std::string_view what) {
    refuse(place_of_line(table, labels.at(label)),
           "the label {} seems to be {}, and an image has one class; name another column with "
           "--label-column, or list the classes in a file for --classes",
           excerpt(label), what);
  };
  const auto is_known = [&](std::string_view part) { return labels.contains(part); };
  const bool are_booleans = std::ranges::all_of(
      labels, [](auto& one) { return is_one_of(one.first, {"true", "false"}); });
  const bool are_numbers =
      !are_booleans && std::ranges::all_of(labels, [](auto& one) { return is_number(one.first); });
  for (const auto& [label, line] : labels) {
    if (are_numbers && !LabelLine{std::string(label.substr(label[0] == '-' ? 1 : 0))}.number()) {
      refuse_label(label, "a measurement");
    }
    if (label.starts_with('[') && label.ends_with(']')) refuse_label(label, "a list");
    for (const char separator : {' ', '|', ';', ','}) {
      CsvRow parts;
      CsvReader(label, separator).next(parts);
      if (!are_numbers && parts.cells.size() > 1 &&
          (std::ranges::all_of(parts.cells, is_known) ||
           std::ranges::all_of(parts.cells, is_number))) {
        refuse_label(label, "several classes");
      }
    }
  }
  refuse_slips(table, labels);
}

std::vector<std::int32_t> labels_in(const LabelTable& table, const ClassMap& classes) {
  const bool numbers = has_only_numbers(table);
  std::map<std::string_view, std::int32_t> known;
  std::vector<std::int32_t> labels;
  labels.reserve(table.labels.size());
  for (const LabelLine& one : table.labels) {
    const auto [entry, is_new] = known.try_emplace(one.label, -1);
    if (is_new && one.line > 0) {
      const std::string place = place_of_line(table, one.line);
      entry->second = numbers ? classes.label_of_number(one.number().value_or(0), place)
                              : classes.label_of_name(one.label, place);
    }
    labels.push_back(entry->second);
  }
  return labels;
}

bool has_known_label(const LabelTable& table, const ClassMap& classes) {
  return has_only_numbers(table) || std::ranges::any_of(table.labels, [&](const LabelLine& one) {
           return classes.contains(one.label);
         });
}

}  // namespace millrace::detail::layouts
