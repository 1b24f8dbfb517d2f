#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/cell_forms.hpp>
#include <millrace/datasets/csv/column_kind.hpp>
#include <millrace/datasets/csv/column_names.hpp>
#include <millrace/datasets/csv/date.hpp>

namespace millrace::detail {
namespace {

constexpr std::size_t max_categories = 500;
constexpr std::string_view it_has_many_categories = "it has more than 500 categories";
constexpr std::string_view it_holds_ids = "it holds ids";
constexpr std::string_view it_holds_text = "it holds ids or free text: most of its values differ";
/// Up to this many values may be the steps of a scale, whatever they look like.
constexpr std::size_t few_values = 12;

/// A value that a column has.
struct DistinctValue {
  std::string_view cell;
  std::size_t first_row = 0;
  std::size_t count = 0;
  std::optional<Quantity> quantity;

  bool has_unit(std::string_view unit) const { return quantity && quantity->unit == unit; }
};

/// A column's values in the order in which they appear, without what may be gaps.
struct ColumnStats {
  std::vector<DistinctValue> values;
  std::size_t cells = 0;

  explicit ColumnStats(const std::vector<std::string_view>& column) {
    std::unordered_map<std::string_view, std::size_t> places;
    for (std::size_t row = 0; row < column.size(); ++row) {
      const std::string_view cell = column[row];
      if (is_gap_in_numbers(cell)) continue;
      const auto [found, is_new] = places.try_emplace(cell, values.size());
      if (is_new)
        values.push_back({.cell = cell, .first_row = row, .quantity = parse_quantity(cell)});
      ++values[found->second].count;
      ++cells;
    }
  }

  template <class Test>
  std::size_t count(const Test& test) const {
    std::size_t sum = 0;
    for (const DistinctValue& value : values) sum += test(value) ? value.count : 0;
    return sum;
  }

  /// Whether half of the cells pass, or most of many values.
  template <class Test>
  bool mostly(const Test& test) const {
    const std::size_t passing = std::ranges::count_if(values, test);
    return 2 * count(test) >= cells || (passing > few_values && 4 * passing > 3 * values.size());
  }

  bool is_nearly_unique() const { return 10 * values.size() >= 9 * cells; }
};

bool counts_rows(const CsvCells& cells, const ColumnStats& stats, const std::string& name,
                 ColumnRole role) {
  constexpr std::size_t least_rows = 8;  // fewer may count up by chance
  const auto first = whole_number(stats.values[0].cell);
  if (!first || stats.values.size() != stats.cells) return false;
  // R calls its row names X, as a coordinate may be called.
  const bool is_from_r = name == "X" && role == ColumnRole::feature && stats.cells >= least_rows &&
                         std::ranges::count(cells.layout().columns, "Y", &CsvColumn::name) == 0;
  if (!is_from_r && !names_a_code(name) && !may_name_an_id(name)) {
    const bool may_measure = (*first > 1 && *first < 100) || (*first >= 1800 && *first <= 2100);
    if (may_measure || names_an_axis(name) || role == ColumnRole::only_feature ||
        stats.cells < least_rows) {
      return false;
    }
  }
  std::int64_t last = *first - 1;
  for (const DistinctValue& value : stats.values) {
    const auto number = whole_number(value.cell);
    if (!number || *number <= last) return false;
    last = *number;
  }
  // An index keeps its numbers when rows are filtered out.
  if (stats.cells >= least_rows && (is_from_r || may_name_an_index(name))) return true;
  const std::size_t lines = cells.line(cells.rows() - 1) - cells.line(0) + 1;
  // The count passes over rows with no target, and one from 0 or 1 may lack a few more.
  const auto span = static_cast<std::size_t>(last - *first) + 1;
  return span == stats.cells || span == lines ||
         (*first <= 1 && span <= stats.cells + (stats.cells / 10));
}

/// Whether whole numbers are all different, and dense or of one length, as issued numbers are.
bool are_serial(const ColumnStats& stats) {
  if (stats.values.size() != stats.cells || stats.cells <= few_values) return false;
  const auto [shortest, longest] = std::ranges::minmax(
      stats.values, {}, [](const DistinctValue& value) { return value.cell.size(); });
  return shortest.cell.size() == longest.cell.size() ||
         longest.cell.size() <= std::to_string(stats.cells).size();
}

std::string_view exclusion_as_categories(const ColumnStats& stats) {
  const std::size_t distinct = stats.values.size();
  if (distinct == stats.cells && distinct > 3) return it_holds_text;
  if (distinct > few_values && 2 * distinct > stats.cells) return it_holds_text;
  return distinct > max_categories ? it_has_many_categories : "";
}

bool holds_booleans(const ColumnStats& stats) {
  std::set<std::string> letters;
  bool has_word = false;
  for (const DistinctValue& value : stats.values) {
    if (!parse_boolean(value.cell)) return false;
    has_word = has_word || !value.quantity;
    if (!value.quantity && value.cell.size() == 1) letters.insert(lower_case(value.cell));
  }
  // Other sets of single letters are categories.
  using Letters = std::set<std::string>;
  return has_word &&
         (letters.empty() || letters == Letters{"n", "y"} || letters == Letters{"f", "t"});
}

/// Whether the odd values among numbers are steps of a scale, as in 0, 1, 2, 3+. A typo is rare,
/// and a stray unit follows a number that also stands alone.
bool is_scale(const ColumnStats& stats, std::string_view unit) {
  const auto is_odd = [&](const DistinctValue& value) { return !value.has_unit(unit); };
  if (stats.values.size() > few_values || 20 * stats.count(is_odd) < stats.cells) return false;
  std::set<std::string_view> numbers;
  return std::ranges::all_of(stats.values, [&](const DistinctValue& value) {
    return (!is_odd(value) || value.count > 1) &&
           (!value.quantity || numbers.insert(value.quantity->number).second);
  });
}

/// Whether whole numbers stand among codes of many patterns, as in 113803, PC 17599, A/5 21171.
bool holds_codes(const ColumnStats& stats) {
  constexpr std::size_t least_patterns = 4;
  std::set<std::string_view> prefixes;
  std::size_t codes = 0;
  for (const DistinctValue& value : stats.values) {
    if (value.has_unit("") && !whole_number(value.cell)) return false;
    const std::size_t digit = value.cell.find_first_of("0123456789");
    if (digit == std::string_view::npos || value.cell[0] < 'A' || value.cell[0] > 'Z') continue;
    prefixes.insert(value.cell.substr(0, digit));
    codes += value.count;
  }
  return prefixes.size() >= least_patterns && 10 * codes >= stats.cells;
}

/// The unit of a column that is meant to hold numbers, which is empty for bare ones.
std::optional<std::string_view> usual_unit(const ColumnStats& stats) {
  constexpr std::size_t most_units = 4;
  std::map<std::string_view, std::size_t> units;
  for (const DistinctValue& value : stats.values) {
    if (value.quantity) units[value.quantity->unit] += value.count;
  }
  if (units.empty()) return std::nullopt;
  const std::string_view unit =
      std::ranges::max_element(units, {}, [](const auto& one) { return one.second; })->first;
  const bool is_meant = stats.mostly([&](const DistinctValue& value) {
    return value.quantity && (units.size() <= most_units || value.has_unit(unit));
  });
  return is_meant ? std::optional(unit) : std::nullopt;
}

/// Refuses the first value that fails `fits`, if there is one.
template <class Test>
void refuse_odd_cell(const CsvCells& cells, const CsvColumn& column, const ColumnStats& stats,
                     const Test& fits, const std::string& expected, bool is_target) {
  const auto odd = std::ranges::find_if_not(stats.values, fits);
  if (odd == stats.values.end()) return;
  const std::size_t fitting = stats.count(fits);
  cells.refuse_cell(odd->first_row, column,
                    fmt::format("is not {}, as {} of the column's {} values are; correct it or "
                                "empty the cell{}",
                                expected, fitting, stats.cells,
                                is_target ? "" : ", or leave the column out with --ignore"));
}

/// Whether many values have few forms, as `1h 30m` and `5'11"` do.
bool holds_measurements(const ColumnStats& stats) {
  std::set<std::string> forms;
  const std::size_t measured = stats.count([&](const DistinctValue& value) {
    const auto form = form_of_measurement(value.cell);
    if (form) forms.insert(*form);
    return form.has_value();
  });
  // Such as 555-1234.
  const bool are_issued = forms == std::set<std::string>{"0-0"} && are_serial(stats);
  return 10 * measured >= 9 * stats.cells && !are_issued &&
         forms.size() <= std::min(few_values, stats.values.size() / 2);
}

/// Dates and measurements that cannot be read must not pass for text or for many categories.
void refuse_unknown_form(const CsvCells& cells, const CsvColumn& column, const ColumnStats& stats,
                         std::string_view exclusion) {
  if (exclusion.empty() && stats.values.size() <= few_values) return;
  const auto is_unread = [](const DistinctValue& value) { return !is_date(value.cell); };
  const auto refuse_as = [&](const char* kind, const char* form) {
    cells.refuse_cell(std::ranges::find_if(stats.values, is_unread)->first_row, column,
                      fmt::format("looks like {} in a form that is not known; write the column as "
                                  "{}, or leave it out with --ignore",
                                  kind, form));
  };
  const auto is_dated = [](const DistinctValue& value) { return resembles_date(value.cell); };
  if (10 * stats.count(is_dated) >= 9 * stats.cells) refuse_as("a date", "in 2024-12-31 23:59");
  if (!exclusion.empty() && holds_measurements(stats)) refuse_as("a measurement", "plain numbers");
}

/// For a column of bare numbers.
ColumnGuess kind_of_numbers(const ColumnStats& stats, const std::string& name) {
  ColumnGuess guess{.encoding = {.name = name}};
  const auto is_whole = [](const DistinctValue& value) {
    return whole_number(value.cell).has_value();
  };
  const auto is_digits = [&](const DistinctValue& value) {
    return is_whole(value) || value.cell.find_first_not_of("0123456789") == std::string_view::npos;
  };
  const auto is_compact_date = [](const DistinctValue& value) {
    return value.cell.size() == 8 && is_date(value.cell);
  };
  const bool has_digits_only = std::ranges::all_of(stats.values, is_digits);
  if (has_digits_only && names_a_code(name)) {
    guess.encoding.kind = ColumnKind::category;
    guess.exclusion = stats.is_nearly_unique() ? it_holds_ids : exclusion_as_categories(stats);
    if (guess.exclusion == it_holds_text) guess.exclusion = it_holds_ids;
  } else if (has_digits_only &&
             (names_an_index(name) || (may_name_an_id(name) && are_serial(stats)))) {
    guess.exclusion = it_holds_ids;
  } else if (std::ranges::all_of(stats.values, is_compact_date)) {
    guess.encoding.kind = ColumnKind::date;
  }
  return guess;
}

}  // namespace

ColumnGuess find_kind(const CsvCells& cells, const CsvColumn& column, ColumnRole role) {
  const ColumnStats stats(cells.of(column));
  const bool is_target = role == ColumnRole::target;
  const auto of_kind = [&](ColumnKind kind, std::string_view exclusion = "") {
    return ColumnGuess{{.name = column.name, .kind = kind}, exclusion};
  };
  if (stats.values.empty()) {
    // + and - may be all that a column holds.
    return of_kind(ColumnKind::category,
                   std::ranges::all_of(cells.of(column), is_gap) ? "it is empty" : "");
  }
  if (holds_booleans(stats)) return of_kind(ColumnKind::boolean);
  if (std::ranges::all_of(stats.values,
                          [](const DistinctValue& value) { return value.has_unit(""); })) {
    if (is_target) return of_kind(ColumnKind::number);
    return counts_rows(cells, stats, column.name, role)
               ? of_kind(ColumnKind::number, "it counts the rows")
               : kind_of_numbers(stats, column.name);
  }
  ColumnGuess categories = of_kind(ColumnKind::category, exclusion_as_categories(stats));
  if (names_a_code(column.name) && !is_target) {
    return stats.is_nearly_unique() || categories.exclusion == it_holds_text
               ? of_kind(ColumnKind::category, it_holds_ids)
               : categories;
  }
  const auto has_date = [](const DistinctValue& value) { return is_date(value.cell); };
  if (stats.mostly(has_date)) {
    refuse_odd_cell(cells, column, stats, has_date, "a date", is_target);
    return of_kind(ColumnKind::date);
  }
  const auto unit = usual_unit(stats);
  if (!unit) {
    if (!is_target) refuse_unknown_form(cells, column, stats, categories.exclusion);
    return categories;
  }
  const auto fits = [&](const DistinctValue& value) { return value.has_unit(*unit); };
  if (!is_target && stats.count(fits) < stats.cells &&
      (is_scale(stats, *unit) || holds_codes(stats))) {
    return categories;
  }
  refuse_odd_cell(cells, column, stats, fits,
                  unit->empty() ? "a plain number" : "a number in " + excerpt(*unit), is_target);
  return {.encoding = {.name = column.name, .unit = std::string(*unit)}};
}

}  // namespace millrace::detail
