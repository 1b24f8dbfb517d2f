#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <millrace/datasets/parquet/cell_text.hpp>

namespace millrace::detail {
namespace {

std::string date_cell(std::int64_t days) {
  constexpr std::int64_t farthest = 10'000'000;  // within the calendar's years
  const std::chrono::year_month_day date(
      std::chrono::sys_days(std::chrono::days(std::clamp(days, -farthest, farthest))));
  return fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
}

/// A count of 10^-scale seconds, as whole days and the time on the clock.
std::pair<std::int64_t, std::string> days_and_clock(std::int64_t count, int scale) {
  const auto second = static_cast<std::int64_t>(std::pow(10, scale));
  const std::int64_t day = 86'400 * second;
  const std::int64_t rest = (count % day + day) % day;
  const std::int64_t seconds = rest / second;
  std::string clock =
      fmt::format("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
  if (rest % second != 0) clock += fmt::format(".{:0{}}", rest % second, scale);
  return {(count / day) - (count % day < 0 ? 1 : 0), clock};
}

std::string integer_cell(std::int64_t value, const ParquetColumn& column,
                         std::optional<int> duration_scale) {
  if (duration_scale) {
    const int scale = column.type == ParquetType::time ? column.scale : *duration_scale;
    const auto [days, clock] = days_and_clock(value, scale);
    return fmt::format("{} days {}{}", days, days < 0 ? "+" : "", clock);
  }
  switch (column.type) {
    case ParquetType::boolean:
      return value != 0 ? "True" : "False";
    case ParquetType::unsigned_integer:
      return std::to_string(static_cast<std::uint64_t>(value));
    case ParquetType::date:
      return date_cell(value);
    case ParquetType::time:
      return days_and_clock(value, column.scale).second;
    case ParquetType::timestamp: {
      const auto [days, clock] = days_and_clock(value, column.scale);
      return date_cell(days) + ' ' + clock;
    }
    default:
      return std::to_string(value);
  }
}

/// So that its point is never taken for a thousands mark, whatever the columns of text hold.
std::string fraction_cell(std::string number, Decimal decimal) {
  const std::size_t point = number.find('.');
  if (point == std::string::npos) return number;
  if (number.size() - point == 4 && number.find_first_of("eE") == std::string::npos) number += '0';
  if (decimal == Decimal::comma) number[point] = ',';
  return number;
}

std::string real_cell(double value, ParquetType type, Decimal decimal) {
  if (std::isnan(value)) return "";
  std::string number = type == ParquetType::float32 ? fmt::to_string(static_cast<float>(value))
                                                    : fmt::to_string(value);
  if (number.find_first_not_of("-0123456789") == std::string::npos) number += ".0";
  return fraction_cell(std::move(number), decimal);
}

}  // namespace

std::string cell_text(const ParquetBatch& batch, std::size_t row, const ParquetColumn& column,
                      std::optional<int> duration_scale, Decimal decimal) {
  if (batch.is_null[row]) return "";
  if (!batch.integers.empty()) return integer_cell(batch.integers[row], column, duration_scale);
  if (!batch.reals.empty()) return real_cell(batch.reals[row], column.type, decimal);
  std::string text(batch.bytes[row]);
  return column.type == ParquetType::decimal ? fraction_cell(std::move(text), decimal) : text;
}

}  // namespace millrace::detail
