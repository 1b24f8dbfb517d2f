#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/decimal_mark.hpp>
#include <millrace/datasets/csv/number.hpp>

namespace millrace::detail {

DecimalMark::DecimalMark(Decimal given, char delimiter, std::filesystem::path file)
    : mark_(given == Decimal::comma ? ',' : '.'),
      delimiter_(delimiter),
      file_(std::move(file)),
      reason_(given == Decimal::detect ? "" : "--decimal asks for one") {}

void DecimalMark::see(std::string_view cell, std::int64_t line, const CsvColumn& column) {
  if (is_settled() || cell.find_first_of(".,") == std::string_view::npos) return;
  const auto with_point = parse_number(cell, '.');
  const auto with_comma = parse_number(cell, ',');
  if (with_point == with_comma) return;
  if (!with_point || !with_comma) {
    mark_ = with_point ? '.' : ',';
    reason_ = fmt::format("{} has {}", place_of(line, column), excerpt(cell));
    return;
  }
  // Where commas part the cells, 1.234 has a decimal point unless another cell says not.
  const bool usual = delimiter_ == ',' && cell.find(',') == std::string_view::npos;
  if (!usual && doubt_.empty()) {
    doubt_ = fmt::format("{}: {} is {} with a decimal point and {} with a decimal comma",
                         place_of(line, column), excerpt(cell), *with_point, *with_comma);
  }
}

void DecimalMark::refuse_doubt() const {
  if (is_settled() || doubt_.empty()) return;
  refuse(file_, doubt_ + "; pass --decimal point or --decimal comma");
}

double DecimalMark::read(std::string_view cell, std::int64_t line, const CsvColumn& column) const {
  // From here up, a number rounds to infinity in 32 bits.
  constexpr double too_large = 0x1.ffffffp127;
  const auto value = parse_number(cell, mark_);
  if (value && std::abs(*value) < too_large) return *value;

  std::string problem = excerpt(cell);
  if (value) {
    problem += " is too large for a 32-bit float; scale the column down";
  } else if (cell.empty()) {
    problem = "the value is missing; fill it in or remove the row";
  } else if (is_missing(cell)) {
    problem += " is not a finite number; fill it in or remove the row";
  } else if (is_number(cell)) {
    problem += fmt::format(" has no decimal {}, but {}; write all numbers in one way",
                           mark_ == '.' ? "point" : "comma", reason_);
  } else {
    problem += " is not a number; correct it, or remove the row or the column";
  }
  refuse(file_, place_of(line, column) + ": " + problem);
}

}  // namespace millrace::detail
