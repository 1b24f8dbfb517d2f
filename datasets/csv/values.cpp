#include <limits>

#include <millrace/datasets/csv/decimal_mark.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/csv/values.hpp>

namespace millrace::detail {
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

}  // namespace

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
      return static_cast<float>(decimal.read(row.cell(column.index), row.line, column));
    };
    for (const auto& column : selection.features) {
      values.push_back(read(column));
    }
    const auto& target = selection.target;
    values.push_back(target && (target_needed || is_number(row.cell(target->index)))
                         ? read(*target)
                         : std::numeric_limits<float>::quiet_NaN());
  }
  return values;
}

}  // namespace millrace::detail
