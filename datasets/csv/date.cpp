#include <algorithm>
#include <chrono>
#include <span>

#include <millrace/datasets/csv/date.hpp>
#include <millrace/datasets/io/text.hpp>

namespace millrace::detail {
namespace {

constexpr std::string_view decimal_digits = "0123456789";
constexpr auto month_names =
    std::to_array<std::string_view>({"january", "february", "march", "april", "may", "june", "july",
                                     "august", "september", "october", "november", "december"});
constexpr auto weekday_names = std::to_array<std::string_view>(
    {"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"});

/// A run of digits, or a month's name, which has none.
struct DateField {
  int value = 0;
  std::size_t digits = 0;
};

class DateScanner {
 public:
  explicit DateScanner(std::string_view text) : text_(text) {}

  std::string_view rest() const { return text_; }

  bool take(std::string_view word) {
    if (!same_letters(text_.substr(0, word.size()), word)) return false;
    text_.remove_prefix(word.size());
    return true;
  }

  void skip(std::string_view letters) {
    text_.remove_prefix(std::min(text_.find_first_not_of(letters), text_.size()));
  }

  /// At most `most` digits, which must fit an int.
  DateField take_number(std::size_t most) {
    DateField field{.digits =
                        std::min({text_.find_first_not_of(decimal_digits), text_.size(), most})};
    for (const char digit : text_.substr(0, field.digits))
      field.value = (10 * field.value) + (digit - '0');
    text_.remove_prefix(field.digits);
    return field;
  }

  /// The place from 1 of a name that is written out or cut to three letters; 0 for none.
  int take_name(std::span<const std::string_view> names) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (take(names[i]) || (names[i] == "september" && take("sept")) ||
          take(names[i].substr(0, 3))) {
        return static_cast<int>(i) + 1;
      }
    }
    return 0;
  }

 private:
  std::string_view text_;
};

/// The seconds that the zone at the end of a time is ahead of UTC.
std::optional<int> zone_offset(DateScanner text) {
  text.skip(" ");
  if (!text.take("z") && !text.take("utc")) text.take("gmt");
  if (text.rest().empty()) return 0;
  const bool is_behind = text.take("-");
  if (!is_behind && !text.take("+")) return std::nullopt;
  const DateField hours = text.take_number(2);
  text.take(":");
  const DateField minutes = text.take_number(2);
  if (hours.digits == 0 || !text.rest().empty()) return std::nullopt;
  return (is_behind ? -60 : 60) * ((60 * hours.value) + minutes.value);
}

/// In seconds. Its colons may be left out, as in 20141013T093000.
std::optional<double> parse_time(std::string_view cell) {
  DateScanner text(cell);
  const DateField hours = text.take_number(2);
  text.take(":");
  const DateField minutes = text.take_number(2);
  text.take(":");
  double seconds = text.take_number(2).value;
  if (text.take(".") || text.take(",")) {
    double unit = 1;
    for (DateField digit; (digit = text.take_number(1)).digits > 0;) {
      unit /= 10;
      seconds += digit.value * unit;
    }
  }
  text.skip(" ");
  int hour = hours.value;
  if (const bool is_late = text.take("pm"); is_late || text.take("am")) {
    if (hour > 12) return std::nullopt;
    hour = (hour % 12) + (is_late ? 12 : 0);
  }
  const auto zone = zone_offset(text);
  if (!zone || minutes.digits != 2 || minutes.value > 59 || seconds >= 61) return std::nullopt;
  return (3600 * hour) + (60 * minutes.value) + seconds - *zone;
}

std::optional<double> days_of(DateField year, DateField month, DateField day) {
  if ((year.digits != 2 && year.digits != 4) || month.digits > 2 || day.digits == 0 ||
      day.digits > 2) {
    return std::nullopt;
  }
  // As POSIX has it.
  if (year.digits == 2) year.value += year.value < 69 ? 2000 : 1900;
  const auto date = std::chrono::year(year.value) / month.value / day.value;
  if (!date.ok()) return std::nullopt;
  return std::chrono::sys_days(date).time_since_epoch().count();
}

std::optional<double> days_of_three(std::span<const DateField> fields, char separator,
                                    DateOrder order) {
  const DateField first = fields[0];
  const DateField second = fields[1];
  const DateField third = fields[2];
  if (first.digits == 4) return days_of(first, second, third);
  if (first.digits == 0) return days_of(third, first, second);
  // Only 01.02.2024 is written with points, and only 24-02-01 with a short year first.
  if (second.digits == 0 || separator == '.') return days_of(third, second, first);
  if (order == DateOrder::year_first) {
    return separator == '-' ? days_of(first, second, third) : std::nullopt;
  }
  return order == DateOrder::day_first ? days_of(third, second, first)
                                       : days_of(third, first, second);
}

std::optional<double> parse_day(std::string_view cell, DateOrder order) {
  DateScanner text(cell);
  if (cell.size() == 8 && cell.find_first_not_of(decimal_digits) == std::string_view::npos) {
    const DateField year = text.take_number(4);
    const DateField month = text.take_number(2);
    if (year.value < 1900 || year.value > 2100) return std::nullopt;
    return days_of(year, month, text.take_number(2));
  }
  if (text.take_name(weekday_names) > 0) text.skip(",. ");
  std::array<DateField, 3> fields;
  std::size_t count = 0;
  char separator = ' ';
  while (!text.rest().empty()) {
    DateField field = text.take_number(5);
    if (field.digits == 0) field.value = text.take_name(month_names);
    if (count == fields.size() || (field.digits == 0 && field.value == 0)) return std::nullopt;
    fields.at(count++) = field;
    for (const char* ordinal : {"st", "nd", "rd", "th"}) text.take(ordinal);
    if (count == 1 && !text.rest().empty()) separator = text.rest()[0];
    text.skip("-/., ");
  }
  if (count == 3) return days_of_three(fields, separator, order);
  // A month stands for its first day.
  if (count != 2 || separator == '.' || separator == ',') return std::nullopt;
  if (fields[1].digits == 4) std::swap(fields[0], fields[1]);
  if (fields[0].digits != 4 || fields[0].value < 1500 || fields[0].value > 2200)
    return std::nullopt;
  return days_of(fields[0], fields[1], {1, 1});
}

}  // namespace

std::optional<double> parse_date(std::string_view cell, DateOrder order) {
  constexpr double seconds_a_day = 86'400;
  std::size_t time = cell.find(':');
  if (time != std::string_view::npos) {
    time = cell.substr(0, time).find_last_not_of(decimal_digits) + 1;
  } else if (cell.size() > 9 && cell[8] == 'T') {
    time = 9;
  } else {
    return parse_day(cell, order);
  }
  const auto seconds = parse_time(cell.substr(time));
  const auto days = time == 0 ? 0.0 : parse_day(trimmed(cell.substr(0, time - 1)), order);
  if (!seconds || !days) return std::nullopt;
  return *days + (*seconds / seconds_a_day);
}

bool is_date(std::string_view cell) {
  return std::ranges::any_of(date_orders,
                             [&](DateOrder order) { return parse_date(cell, order).has_value(); });
}

}  // namespace millrace::detail
