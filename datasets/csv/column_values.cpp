#include <algorithm>
#include <limits>
#include <set>

#include <millrace/datasets/csv/categories.hpp>
#include <millrace/datasets/csv/cell_forms.hpp>
#include <millrace/datasets/csv/column_values.hpp>
#include <millrace/datasets/csv/date.hpp>
#include <millrace/datasets/csv/decimal_mark.hpp>

namespace millrace::detail {
namespace {

constexpr double no_value = std::numeric_limits<double>::quiet_NaN();

std::string_view without_unit(std::string_view cell, const ColumnEncoding& encoding) {
  const auto quantity = encoding.unit.empty() ? std::nullopt : parse_quantity(cell);
  return quantity && quantity->unit == encoding.unit ? quantity->number : cell;
}

/// The orders in which all of a column's cells are dates.
struct FittingOrders {
  std::vector<DateOrder> orders{date_orders.begin(), date_orders.end()};

  FittingOrders(const CsvCells& cells, const CsvColumn& column) {
    for (std::size_t row = 0; row < cells.rows(); ++row) {
      const std::string_view cell = cells.of(column)[row];
      if (is_gap_in_numbers(cell)) continue;
      std::erase_if(orders, [&](DateOrder order) { return !parse_date(cell, order); });
      if (!orders.empty()) continue;
      cells.refuse_cell(row, column,
                        is_date(cell) ? "has its day and month in another order than the rows "
                                        "above; write all dates in one way"
                                      : "is not a date; correct it, or empty the cell");
    }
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
    FittingOrders fitting(cells, column.source);
    if (fitting.orders.size() == 1) {
      column.encoding.order = fitting.orders[0];
      settled.insert(fitting.orders[0]);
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
    column.values.resize(cells.rows());
    for (std::size_t row = 0; row < cells.rows(); ++row) {
      column.values[row] = value_of_cell(cells, row, column, mark);
    }
  }
}

}  // namespace millrace::detail
