#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/date.hpp>
#include <millrace/datasets/csv/header.hpp>
#include <millrace/datasets/csv/number.hpp>

namespace millrace::detail {
namespace {

using Places = std::vector<std::size_t>;

bool is_word(std::string_view cell) {
  return !is_missing(cell) && !is_number(cell);
}

/// The places that hold numbers in most of the later rows, which are data if any are.
Places numeric_places(CsvRows rows) {
  std::vector<const CsvRow*> candidates;
  for (const auto& row : rows) {
    if (std::ranges::any_of(row.cells, is_number)) candidates.push_back(&row);
  }
  const auto later = std::span(candidates).subspan(candidates.size() / 2);
  std::map<std::size_t, std::size_t> numbers;
  for (const CsvRow* row : later) {
    for (std::size_t i = 0; i < row->cells.size(); ++i)
      numbers[i] += is_number(row->cells[i]) ? 1 : 0;
  }
  Places places;
  for (const auto [place, count] : numbers) {
    if (2 * count >= later.size()) places.push_back(place);
  }
  return places;
}

/// What a row has in the places where data has numbers.
struct CellCounts {
  std::size_t numbers = 0;
  std::size_t words = 0;
  std::size_t places = 0;

  CellCounts(const CsvRow& row, const Places& numeric) : places(numeric.size()) {
    for (const auto place : numeric) {
      numbers += is_number(row.cell(place)) ? 1 : 0;
      words += is_word(row.cell(place)) ? 1 : 0;
    }
    // Among units, a dash stands for none.
    if (words > 0 && numbers == 0) words += std::ranges::count(row.cells, "-");
  }
  bool is_data() const { return numbers == places; }
  bool only_names() const { return numbers == 0 && 2 * words > places; }
  bool mostly_names() const { return words > numbers && 2 * words > places; }
  bool is_title() const { return words > 0 && (numbers == 0 || 2 * (words + numbers) <= places); }
};

/// pandas calls unnamed columns 0, 1, 2... Only an index column or fractions below tell such a
/// header from data.
bool is_numbered_header(const CsvRow& row, const CsvRow& below) {
  const std::size_t first = row.cells[0].empty() ? 1 : 0;
  for (std::size_t i = first; i < row.cells.size(); ++i) {
    if (row.cells[i] != std::to_string(i - first)) return false;
  }
  if (first == 1) return below.cells[0] == "0";
  const auto has_fraction = [](auto cell) { return cell.find_first_of(".,") != cell.npos; };
  return row.cells.size() >= 3 && std::ranges::all_of(below.cells, has_fraction);
}

/// Units under the names are in brackets, repeat or have a dash among them; names do not.
bool is_units(const CsvRow& row) {
  std::set<std::string_view> seen{"-"};
  return std::ranges::all_of(
             row.cells, [](auto cell) { return cell.find_first_of("([") == 0 || cell.empty(); }) ||
         std::ranges::any_of(row.cells,
                             [&](auto cell) { return !cell.empty() && !seen.insert(cell).second; });
}

/// What may be the header, the likeliest first.
enum class HeaderKind : std::uint8_t { only_names, comment, mostly_names };

/// The last row of names above `sound`, the first row that has all its numbers.
std::optional<std::size_t> find_names(CsvRows rows, std::size_t sound, const Places& numeric,
                                      char delimiter) {
  // NumPy writes the header as a comment; any other comment only looks like one by chance.
  const auto names = [&](std::size_t row, HeaderKind candidate) {
    if (is_comment(rows[row]) != (candidate == HeaderKind::comment)) return false;
    if (candidate == HeaderKind::mostly_names) return CellCounts(rows[row], numeric).mostly_names();
    const CellCounts found(as_header(rows[row], delimiter), numeric);
    return found.only_names() &&
           (candidate == HeaderKind::only_names ||
            as_header(rows[row], delimiter).cells.size() == rows[sound].cells.size());
  };
  for (const auto candidate :
       {HeaderKind::only_names, HeaderKind::comment, HeaderKind::mostly_names}) {
    for (std::size_t row = sound; row-- > 0;) {
      if (names(row, candidate)) return row;
    }
  }
  return std::nullopt;
}

/// Whether the row has a date, or a word that a row of `data` has in the same place.
bool shares_text(const CsvRow& row, CsvRows data) {
  for (std::size_t place = 0; place < row.cells.size(); ++place) {
    const std::string_view cell = row.cells[place];
    const auto shares = [&](const CsvRow& other) {
      return other.cell(place) == cell && other.cells != row.cells;
    };
    if (is_word(cell) && (is_date(cell) || std::ranges::any_of(data, shares))) return true;
  }
  return false;
}

/// Whether the options use the row's cells as names.
bool is_named_in(const CsvRow& row, const CsvOptions& options) {
  std::set<std::string> names;
  for (const std::string_view cell : row.cells) names.insert(lower_case(cell));
  const auto has = [&](const std::string& name) { return names.contains(lower_case(name)); };
  if (!options.features.empty()) return std::ranges::all_of(options.features, has);
  const auto position = whole_number(options.target);
  return !options.target.empty() && has(options.target) &&
         !(position && *position <= std::ssize(row.cells));
}

std::optional<double> rough_number(std::string_view cell) {
  const auto with_point = parse_number(cell, '.');
  return with_point ? with_point : parse_number(cell, ',');
}

/// Whether the row's numbers rise or fall in equal steps, as years and wavelengths do.
bool is_evenly_spaced(const CsvRow& row, const Places& numeric) {
  std::vector<double> values;
  for (const auto place : numeric) {
    if (const auto value = rough_number(row.cell(place))) values.push_back(*value);
  }
  if (values.size() < 2 || values[0] == values[1]) return false;
  const double step = values[1] - values[0];
  if (values.size() == 2) return step == 1 && values[0] > 1;
  return std::ranges::adjacent_find(values, [&](double before, double after) {
           return std::abs(after - before - step) > 1e-6 * std::abs(step);
         }) == values.end();
}

/// Whether a row of numbers is so unlike the rows `below` that it may be their header.
bool stands_apart(const CsvRow& row, CsvRows below, const Places& numeric) {
  const auto spaced = [&](const CsvRow& one) { return is_evenly_spaced(one, numeric); };
  if (below.size() >= 3 && spaced(row) &&
      2 * std::ranges::count_if(below, spaced) < std::ssize(below)) {
    return true;
  }
  std::size_t far = 0;
  std::size_t whole_above_fractions = 0;
  for (const auto place : numeric) {
    std::vector<double> values;
    for (const auto& other : below) {
      if (const auto value = rough_number(other.cell(place))) values.push_back(*value);
    }
    const auto first = rough_number(row.cell(place));
    if (!first || values.size() < 10) continue;
    const auto [least, most] = std::ranges::minmax(values);
    far += *first < least - (most - least) || *first > most + (most - least) ? 1 : 0;
    const auto is_whole = [](double value) { return value == std::floor(value); };
    const bool has_fractions = 10 * std::ranges::count_if(values, is_whole) <= std::ssize(values);
    whole_above_fractions += has_fractions && is_whole(*first) && *first != 0 ? 1 : 0;
  }
  return 2 * far > numeric.size() ||
         (numeric.size() >= 3 && whole_above_fractions == numeric.size());
}

/// Whether the first of `rows`, which has numbers where the others have them, is their header.
bool is_header_of_numbers(CsvRows rows, const Places& numeric, const CsvOptions& options,
                          const std::filesystem::path& file) {
  const CsvRow& row = rows[0];
  if (rows.size() < 2) return false;
  if (is_named_in(row, options)) return true;
  constexpr std::string_view cure = "pass --header yes if the line names the columns, or";
  const auto word =
      std::ranges::find_if(numeric, [&](auto place) { return is_word(row.cell(place)); });
  if (word != numeric.end()) {
    // pandas' 0, 1, 2... with a named column after them.
    std::size_t counted = 0;
    while (row.cell(counted) == std::to_string(counted)) ++counted;
    if (counted >= 2 && counted == *word) return true;
    refuse(file,
           "line {}, column {}: {} stands among numbers; {} else correct the cell and pass "
           "--header no",
           row.line, *word + 1, excerpt(row.cell(*word)), cure);
  }
  if (stands_apart(row, rows.subspan(1), numeric)) {
    refuse(file, "line {} is unlike the rows below it; {} --header no if it is a sample", row.line,
           cure);
  }
  return false;
}

/// Without numbers, only its width tells the header from a title.
CsvTop top_of_text(CsvRows rows, const CsvOptions& options) {
  const std::size_t width = usual_width(rows);
  std::size_t first = 0;
  while (first + 1 < rows.size() && width > 1 && rows[first].cells.size() == 1) ++first;
  const bool model_has_names =
      options.features.empty() || !options.features[0].starts_with("column ");
  if (!options.header.value_or(model_has_names)) return {.first_data = first};
  return {.header = first, .first_data = first + 1};
}

/// Under a header of two levels, pandas gives the names of the index a row of their own.
bool names_the_index(const CsvRow& upper, const CsvRow& lower, CsvRows below) {
  if (below.size() < 2 || upper.cells[0].empty() != lower.cells[0].empty()) return false;
  const CsvRow& row = below[0];
  for (std::size_t place = 1; place < row.cells.size(); ++place) {
    if (!upper.cell(place).empty()) return false;
  }
  return row.padded && std::ranges::all_of(row.cells, is_word) && !shares_text(row, below);
}

/// `row` has names, but it may be units or a faulty sample, with the header above it.
CsvTop top_with_names(CsvRows rows, std::size_t row, const Places& numeric, bool may_hold_text) {
  const auto has_names_above = [&] {
    return row > 0 && CellCounts(rows[row - 1], numeric).only_names() &&
           rows[row - 1].cells.size() >= rows[row].cells.size();
  };
  const CsvRows data = rows.subspan(row + 1);
  while (may_hold_text && has_names_above() && shares_text(rows[row], data)) --row;
  const bool above = has_names_above() && !is_units(rows[row - 1]) && is_units(rows[row]);
  CsvTop top{.header = above ? row - 1 : row, .first_data = row + 1};
  if (!may_hold_text || !has_names_above() || is_comment(rows[row - 1])) return top;
  if (!above && rows[row - 1].width == rows[row].width) top.groups = row - 1;
  if (names_the_index(rows[row - 1], rows[row], rows.subspan(row + 1)))
    top.index_names = top.first_data++;
  return top;
}

}  // namespace

bool is_comment(const CsvRow& row) {
  if (row.cells[0].starts_with("```")) return true;
  return row.cells[0].starts_with('#') && !is_missing(row.cells[0]) &&
         std::ranges::none_of(std::span(row.cells).subspan(1), is_number);
}

CsvRow as_header(CsvRow row, char delimiter) {
  if (delimiter == ' ' && row.cells.size() > 1 && row.cells[0] == "#")
    row.cells.erase(row.cells.begin());
  return row;
}

// A faulty first row of data must not pass for a title, so all rows below the header are data,
// and without a header only rows that are nearly bare of numbers are titles.
CsvTop find_top(CsvRows rows, char delimiter, const CsvOptions& options,
                const std::filesystem::path& file) {
  if (rows.empty()) refuse_for_no_rows(file);
  const Places numeric = numeric_places(rows);
  if (numeric.empty()) return top_of_text(rows, options);

  const bool is_version_1 = options.decoding.rules == ReadingRules::version_1;
  const auto cell_counts = [&](std::size_t row) { return CellCounts(rows[row], numeric); };
  const std::size_t least_width = is_version_1 ? 0 : (usual_width(rows) + 1) / 2;
  std::size_t sound = 0;
  while (sound + 1 < rows.size() &&
         !(cell_counts(sound).is_data() && rows[sound].width >= least_width))
    ++sound;

  if (options.header != false) {
    if (const auto row = find_names(rows, sound, numeric, delimiter)) {
      return top_with_names(rows, *row, numeric, !is_version_1);
    }
  }
  const auto is_title = [&](std::size_t row) {
    const bool is_lone = rows[row].cells.size() == 1 && is_word(rows[row].cells[0]);
    if (is_comment(rows[row]) || (is_lone && !is_version_1)) return true;
    return cell_counts(row).is_title() && !options.header;
  };
  std::size_t first = 0;
  while (first < sound && is_title(first)) ++first;
  const bool has_header =
      options.header
          ? *options.header
          : (first + 1 < rows.size() && is_numbered_header(rows[first], rows[first + 1])) ||
                (!is_version_1 &&
                 is_header_of_numbers(rows.subspan(first), numeric, options, file));
  return has_header ? CsvTop{.header = first, .first_data = first + 1}
                    : CsvTop{.first_data = first};
}

void refuse_for_no_rows(const std::filesystem::path& file) {
  refuse(file,
         "has no rows of data; it needs a row for each sample, with commas, semicolons or tabs "
         "between the cells");
}

}  // namespace millrace::detail
