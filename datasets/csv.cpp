#include <limits>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/datasets/csv.hpp>
#include <millrace/datasets/csv/decimal_mark.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/csv/selection.hpp>
#include <millrace/datasets/io/records.hpp>

namespace millrace {
namespace detail {
namespace {
namespace fs = std::filesystem;

DecimalMark detect_mark(const CsvLayout& layout, const CsvSelection& selection, Decimal given,
                        const fs::path& file) {
  auto used = selection.features;
  if (selection.target) used.push_back(*selection.target);
  DecimalMark decimal(given, layout.data.delimiter(), file);
  CsvReader reader = layout.data;
  for (CsvRow row; !decimal.is_settled() && reader.next(row);) {
    if (!layout.holds_data(row)) continue;
    for (const auto& column : used) decimal.see(row.cell(column.index), row.line, column);
  }
  decimal.refuse_doubt();
  return decimal;
}

/// [rows, features + 1], the target last; at least one row.
std::vector<float> read_values(const CsvLayout& layout, const CsvSelection& selection,
                               const CsvOptions& options, const fs::path& file) {
  const DecimalMark decimal = detect_mark(layout, selection, options.decimal, file);
  const bool target_needed = options.features.empty() || !options.target_optional;

  std::vector<float> values;
  CsvReader reader = layout.data;
  for (CsvRow row; reader.next(row);) {
    if (!layout.holds_data(row)) continue;
    layout.check_width(row, 0, file);
    const auto read = [&](const CsvColumn& column) {
      if (!column.unread.empty()) refuse_unread(column, file);
      return static_cast<float>(decimal.read(row.cell(column.index), row.line, column));
    };
    for (const auto& column : selection.features) values.push_back(read(column));
    const auto& target = selection.target;
    values.push_back(target && (target_needed || is_number(row.cell(target->index)))
                         ? read(*target)
                         : std::numeric_limits<float>::quiet_NaN());
  }
  return values;
}

}  // namespace
}  // namespace detail

std::shared_ptr<const Table> read_csv(const std::filesystem::path& data,
                                      const CsvOptions& options) {
  const std::filesystem::path file = detail::table_name(data);
  std::string text;
  const auto layout = detail::read_table(data, options, text);
  const auto selection = detail::select_columns(layout.columns, options, file);
  auto values = detail::read_values(layout, selection, options, file);
  for (const LeftOut& part : layout.left_out) {
    notice(fmt::format("{}: left out {}, as {}", file.string(), part.what, part.why));
  }
  if (!selection.note.empty()) notice(file.string() + ": " + selection.note);

  std::vector<std::string> names;
  names.reserve(selection.features.size());
  for (const auto& column : selection.features) names.push_back(column.name);
  std::string target = selection.target ? selection.target->name : options.target;
  if (target.empty()) target = detail::default_column_name(names.size());
  return std::make_shared<Table>(std::move(names), std::move(target), std::move(values));
}

}  // namespace millrace
