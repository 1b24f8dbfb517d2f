#include <algorithm>
#include <limits>
#include <set>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/categories.hpp>
#include <millrace/datasets/csv/cell_forms.hpp>
#include <millrace/datasets/csv/column_values.hpp>
#include <millrace/datasets/csv/date.hpp>
#include <millrace/datasets/csv/decimal_mark.hpp>
#include <millrace/datasets/csv/number.hpp>

namespace millrace::detail {
namespace {

constexpr double no_value = std::numeric_limits<double>::quiet_NaN();

std::string_view without_unit(std::string_view cell, const ColumnEncoding& encoding) {
  const auto quantity = encoding.unit.empty() ? std::nullopt : parse_quantity(cell);
  return quantity && quantity->unit == encoding.unit ? quantity->number : cell;
}

bool is_trained(const ColumnEncoding& encoding) {
  return !encoding.centers.empty();
}

/// A column has one symbol, which is the model's if that has one. A bare number may stand beside a
/// currency, but beside percentages only 0 has one meaning.
void settle_symbol(const CsvCells& cells, UsedColumn& column) {
  ColumnEncoding& encoding = column.encoding;
  const auto& texts = cells.of(column.source);
  std::string where = "the model was trained on";
  for (std::size_t row = 0; row < texts.size() && encoding.symbol.empty(); ++row) {
    const std::string_view symbol = symbol_in(without_unit(texts[row], encoding));
    if (symbol.empty()) continue;
    if (is_trained(encoding) && (symbol == "%" || !encoding.unit.empty())) break;
    encoding.symbol = symbol;
    where = fmt::format("{} {} has", cells.row_word(), cells.line(row));
  }
  for (std::size_t row = 0; row < texts.size(); ++row) {
    const std::string_view number = without_unit(texts[row], encoding);
    const std::string_view symbol = symbol_in(number);
    if (symbol == encoding.symbol || !is_number(number)) continue;
    if (symbol.empty() && (encoding.symbol != "%" || parse_number(number, '.') == 0.0)) continue;
    const std::string& unit = encoding.symbol.empty() ? encoding.unit : encoding.symbol;
    cells.refuse_cell(
        row, column.source,
        fmt::format("is not {}, as {}; write all of the column in one unit",
                    unit.empty() ? "a plain number" : "a number in " + excerpt(unit), where));
  }
}

bool has_own_form(DateOrder order) {
  return order == DateOrder::month_year || order == DateOrder::season;
}

/// Whether cells such as Jan-15 hold years and not days: one is no day, or from row to row the
/// month mostly changes while the number stays.
bool are_months_of_years(const std::vector<std::string_view>& column) {
  std::string_view last;
  std::int64_t lead = 0;
  for (const std::string_view cell : column) {
    if (is_gap_in_numbers(cell) || cell == last) continue;
    const std::string_view number = cell.substr(cell.size() - 2);
    if (number == "00" || number > "31") return true;
    if (!last.empty()) lead += last.ends_with(number) ? 1 : -1;
    last = cell;
  }
  return lead > 0;
}

/// The orders in which all of a column's cells are dates.
struct FittingOrders {
  std::vector<DateOrder> orders{date_orders.begin(), date_orders.end()};

  FittingOrders(const CsvCells& cells, const CsvColumn& column, const ColumnEncoding& encoding) {
    std::erase_if(orders, [&](DateOrder order) {
      return has_own_form(order) && is_trained(encoding) && encoding.order != order;
    });
    for (std::size_t row = 0; row < cells.rows(); ++row) {
      const std::string_view cell = cells.of(column)[row];
      if (is_gap_in_numbers(cell)) continue;
      std::erase_if(orders, [&](DateOrder order) { return !parse_date(cell, order); });
      if (!orders.empty()) continue;
      cells.refuse_cell(row, column,
                        is_date(cell) ? "has another order or form than the column's other dates; "
                                        "write all dates in one way"
                                      : "is not a date; correct it, or empty the cell");
    }
    // Months would not all be like 2005-06 and 2006-07.
    if (has(DateOrder::season)) orders = {DateOrder::season};
  }

  bool has(DateOrder order) const { return std::ranges::count(orders, order) > 0; }
  bool disagree_on(std::string_view cell) const {
    return std::ranges::any_of(orders, [&](DateOrder order) {
      return parse_date(cell, order) != parse_date(cell, orders[0]);
    });
  }
};

/// A column's own cells settle its order; else the file's other columns, or else the model's.
void settle_date_orders(const CsvCells& cells, std::vector<UsedColumn>& columns) {
  std::vector<std::pair<UsedColumn*, FittingOrders>> open;
  std::set<DateOrder> settled;
  for (UsedColumn& column : columns) {
    if (column.encoding.kind != ColumnKind::date) continue;
    FittingOrders fitting(cells, column.source, column.encoding);
    const auto& texts = cells.of(column.source);
    if (fitting.has(DateOrder::month_year) && !is_trained(column.encoding) &&
        !are_months_of_years(texts)) {
      cells.refuse_cell(
          std::ranges::find_if_not(texts, is_gap_in_numbers) - texts.begin(), column.source,
          "could be a day or a month of a year, and no other row tells which; write the year "
          "in full, as in 2024-12-31, or leave the column out with --ignore");
    }
    if (fitting.orders.size() == 1) {
      column.encoding.order = fitting.orders[0];
      if (!has_own_form(fitting.orders[0])) settled.insert(fitting.orders[0]);
    } else {
      open.emplace_back(&column, std::move(fitting));
    }
  }
  for (const auto& [column, fitting] : open) {
    const auto& texts = cells.of(column->source);
    const auto doubt =
        std::ranges::find_if(texts, [&](auto cell) { return fitting.disagree_on(cell); });
    std::optional<DateOrder>& order = column->encoding.order;
    if (doubt != texts.end() && settled.size() == 1) order = *settled.begin();
    if (order && !fitting.has(*order)) order.reset();
    if (order || doubt == texts.end()) continue;
    cells.refuse_cell(doubt - texts.begin(), column->source,
                      "could be more than one date, and no other row tells which; write the dates "
                      "year first, as in 2024-12-31, or leave the column out with --ignore");
  }
}

double value_of_cell(const CsvCells& cells, std::size_t row, const UsedColumn& column,
                     const DecimalMark& decimal) {
  const std::string_view cell = cells.of(column.source)[row];
  const ColumnEncoding& encoding = column.encoding;
  if (is_gap_in_numbers(cell)) return no_value;
  if (encoding.kind == ColumnKind::number) {
    return decimal.read(without_unit(cell, encoding), cells.line(row), column.source);
  }
  if (encoding.kind == ColumnKind::boolean) {
    if (const auto value = parse_boolean(cell)) return *value ? 1 : 0;
    cells.refuse_cell(row, column.source, "is neither yes nor no; correct it, or empty the cell");
  }
  if (encoding.order) return parse_date(cell, *encoding.order).value();
  // Without an order, all that fit the whole column agree.
  for (const DateOrder order : {DateOrder::day_first, DateOrder::month_first}) {
    if (const auto days = parse_date(cell, order)) return *days;
  }
  return parse_date(cell, DateOrder::year_first).value();
}

/// Beside dates of the 1900s, a year such as 65 is hardly 2065.
void check_century(const CsvCells& cells, const UsedColumn& column) {
  constexpr double start_of_2000 = 10'957;
  constexpr double start_of_2040 = 25'567;
  const auto is_early = [](double days) { return days < start_of_2000; };
  if (std::ranges::none_of(column.values, is_early) &&
      std::ranges::none_of(column.encoding.centers, is_early))
    return;
  for (std::size_t row = 0; row < cells.rows(); ++row) {
    if (column.values[row] >= start_of_2040 && has_short_year(cells.of(column.source)[row])) {
      cells.refuse_cell(row, column.source,
                        "could be in either century; write the year in full, or leave the column "
                        "out with --ignore");
    }
  }
}

/// Beside 1:02:10, a bare 59:30 may be minutes and seconds, as race times are written.
void check_clock_times(const CsvCells& cells, const CsvColumn& column) {
  const auto& texts = cells.of(column);
  const auto find_with = [&](int colons) {
    return std::ranges::find_if(texts, [&](std::string_view cell) {
      return cell.find_first_not_of("0123456789:.,") == std::string_view::npos &&
             std::ranges::count(cell, ':') == colons;
    });
  };
  const auto brief = find_with(1);
  if (brief == texts.end() || find_with(2) == texts.end()) return;
  cells.refuse_cell(
      brief - texts.begin(), column,
      "could be hours and minutes, or minutes and seconds; write every time as 1:02:10");
}

}  // namespace

void read_columns(const CsvCells& cells, Decimal decimal, std::vector<UsedColumn>& columns) {
  DecimalMark mark(decimal, cells.layout().data.delimiter(), cells.file());
  for (std::size_t row = 0; row < cells.rows() && !mark.is_settled(); ++row) {
    for (const auto& [source, encoding, values] : columns) {
      if (encoding.kind != ColumnKind::number) continue;
      mark.see(without_unit(cells.of(source)[row], encoding), cells.line(row), source);
    }
  }
  mark.refuse_doubt();
  settle_date_orders(cells, columns);

  for (UsedColumn& column : columns) {
    if (column.encoding.kind == ColumnKind::category) {
      column.values = places_of_categories(cells.of(column.source), column.encoding.categories);
      continue;
    }
    if (column.encoding.kind == ColumnKind::number) settle_symbol(cells, column);
    column.values.resize(cells.rows());
    for (std::size_t row = 0; row < cells.rows(); ++row) {
      column.values[row] = value_of_cell(cells, row, column, mark);
    }
    if (column.encoding.kind != ColumnKind::date) continue;
    check_century(cells, column);
    check_clock_times(cells, column.source);
  }
}

}  // namespace millrace::detail
