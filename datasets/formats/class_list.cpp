#include <algorithm>
#include <set>
#include <span>
#include <string>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/csv/rows.hpp>
#include <millrace/datasets/formats/class_list.hpp>
#include <millrace/datasets/formats/class_map.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

/// The cells of a line that are not empty; at least one.
using Line = std::vector<std::string_view>;
using Lines = std::vector<Line>;

Lines lines_of(std::string_view text, char delimiter, const fs::path& file) {
  Lines lines;
  CsvReader reader(text, delimiter);
  for (CsvRow row; reader.next(row);) {
    std::erase(row.cells, "");
    const std::string_view first = row.cells[0];
    if (first.starts_with('#') || first.starts_with("sep=")) continue;
    if (std::ssize(lines) == max_classes) {
      refuse(file, "has more than the limit of {} classes", max_classes);
    }
    lines.push_back(row.cells);
  }
  return lines;
}

/// The one that parts most lines. Names hold commas too, so a few of those do not count.
char delimiter_of(std::string_view text) {
  for (const char delimiter : {'\t', ';', '|', ','}) {
    const auto rows = CsvReader(text, delimiter).sample();
    const auto parted = std::ranges::count_if(
        rows, [](const CsvRow& row) { return row.cells.size() > 1 || row.padded; });
    if (parted > (delimiter == '\t' ? 0 : std::ssize(rows) / 2)) return delimiter;
  }
  return '\n';
}

std::string_view first_word(std::string_view cell) {
  return cell.substr(0, std::min(cell.find_first_of(" :,;"), cell.find("\u00A0")));
}

bool is_wordnet_id(std::string_view word) {
  return word.size() == 9 && word[0] == 'n' && whole_number(word.substr(1));
}

bool starts_with_code(const Line& line) {
  const std::string_view word = first_word(line[0]);
  return is_wordnet_id(word) || whole_number(word);
}

void part_first_word(Line& line) {
  const std::string_view word = first_word(line[0]);
  if (word.empty()) return;
  std::string_view rest = trimmed(line[0].substr(word.size()));
  if (rest.find_first_of(":,;") == 0) rest = trimmed(rest.substr(1));
  if (rest.size() > 1 && rest.starts_with('"') && rest.ends_with('"')) {
    rest = rest.substr(1, rest.size() - 2);
  }
  line[0] = word;
  if (!rest.empty()) line.insert(line.begin() + 1, rest);
}

bool is_header(const Line& line) {
  return std::ranges::all_of(line, [](std::string_view cell) {
    std::string word = lower_case(cell);
    std::erase_if(word, [](char letter) { return letter == '_' || letter == ' '; });
    return is_one_of(word, {"id", "index", "classid", "classindex", "wnid", "synset", "name",
                            "names", "class", "classes", "classname", "label", "labels",
                            "labelname", "category", "description", "words"});
  });
}

/// Leaves out titles and a header. Returns whether the lines that remain start with codes.
bool drop_heading(Lines& lines, const fs::path& file) {
  constexpr std::ptrdiff_t longest = 5;
  const auto top_end = lines.begin() + std::min(longest, std::ssize(lines));
  const auto header = std::find_if(lines.begin(), top_end, is_header);
  // Further down, a lone word such as "label" is a class.
  const bool has_header = header != top_end && (header == lines.begin() || header->size() > 1);
  auto start = has_header ? header + 1 : lines.begin();
  const auto first_code = std::find_if(start, top_end, starts_with_code);
  const auto is_entry = [&](const Line& line) {
    return starts_with_code(line) &&
           (first_code == start || !whole_number(line[0]) || line.size() > 1);
  };
  const bool coded = lines.end() - first_code > first_code - start &&
                     std::all_of(first_code, lines.end(), is_entry);
  if (coded) start = first_code;
  if (start != lines.begin()) {
    notice(fmt::format("{}: {} is taken for a heading, not a class", file.string(),
                       excerpt(start[-1][0])));
  }
  lines.erase(lines.begin(), start);
  return coded;
}

/// If the first or last column numbers the lines from 0 or 1, sorts them by it and puts it first.
bool sort_by_number(Lines& lines) {
  for (const bool last : {false, true}) {
    std::vector<std::pair<std::int64_t, Line>> numbered;
    for (Line line : lines) {
      if (last) std::rotate(line.begin(), line.end() - 1, line.end());
      const auto number = whole_number(line[0]);
      if (line.size() < 2 || !number) break;
      numbered.emplace_back(*number, std::move(line));
    }
    std::ranges::sort(numbered, {}, &std::pair<std::int64_t, Line>::first);
    const auto gap = [](const auto& a, const auto& b) { return b.first - a.first != 1; };
    if (numbered.size() != lines.size() || numbered[0].first > 1 ||
        std::ranges::adjacent_find(numbered, gap) != numbered.end()) {
      continue;
    }
    for (std::size_t i = 0; i < lines.size(); ++i) lines[i] = std::move(numbered[i].second);
    return true;
  }
  return false;
}

/// The cells from `first` on, with commas between.
std::string joined(const Line& line, std::size_t first) {
  return undoubled_quotes(fmt::format("{}", fmt::join(std::span(line).subspan(first), ", ")));
}

/// The name is in the cell at `place`, and the description in those after it.
std::vector<ImageClass> classes_of(const Lines& lines, std::size_t place) {
  std::vector<ImageClass> classes;
  for (const Line& line : lines) {
    classes.push_back({undoubled_quotes(std::string(line[place])), joined(line, place + 1)});
  }
  return classes;
}

std::ptrdiff_t count_known(const std::vector<ImageClass>& expected,
                           const std::vector<ImageClass>& classes) {
  std::set<std::string> names;
  for (const auto& one : classes) names.insert(composed(one.name));
  return std::ranges::count_if(expected,
                               [&](const auto& one) { return names.contains(composed(one.name)); });
}

}  // namespace

std::vector<ImageClass> parse_class_list(std::string_view text, const fs::path& file,
                                         const std::vector<ImageClass>& expected) {
  constexpr std::string_view cure = "write a line for each class, with its name first";
  const std::string_view content = trimmed(text);
  if (content.find_first_of("{[") == 0 && (content.ends_with('}') || content.ends_with(']'))) {
    refuse(file, "is JSON or Python, not a class list; {}", cure);
  }
  Lines lines = lines_of(text, delimiter_of(text), file);
  const bool coded = drop_heading(lines, file);
  if (lines.empty()) refuse(file, "names no classes; {}", cure);

  Lines parted = lines;
  std::ranges::for_each(parted, part_first_word);
  Lines usual = coded ? parted : lines;
  const bool numbered = sort_by_number(usual);
  for (Line& line : usual) {
    if (!numbered || !is_wordnet_id(first_word(line[1]))) continue;
    Line rest(line.begin() + 1, line.end());
    part_first_word(rest);
    line.resize(1);
    line.insert(line.end(), rest.begin(), rest.end());
  }
  std::vector<ImageClass> best = classes_of(usual, numbered ? 1 : 0);
  if (expected.empty() || count_known(expected, best) == std::ssize(expected)) return best;

  std::vector<ImageClass> whole;
  for (const Line& line : lines) whole.push_back({.name = joined(line, 0)});
  for (const auto& other : {classes_of(usual, 0), classes_of(parted, 0), whole}) {
    if (count_known(expected, other) > count_known(expected, best)) best = other;
  }
  return best;
}

}  // namespace millrace::detail
