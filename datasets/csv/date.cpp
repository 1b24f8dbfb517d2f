#include <algorithm>
#include <chrono>
#include <span>
#include <string>
#include <utility>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/date.hpp>

namespace millrace::detail {
namespace {

constexpr std::string_view decimal_digits = "0123456789";
constexpr auto month_names =
    std::to_array<std::string_view>({"january", "february", "march", "april", "may", "june", "july",
                                     "august", "september", "october", "november", "december"});
constexpr auto weekday_names = std::to_array<std::string_view>(
    {"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"});

/// With the hours that they are ahead of UTC.
constexpr auto zone_names = std::to_array<std::pair<std::string_view, int>>(
    {{"z", 0},    {"utc", 0},  {"gmt", 0},  {"est", -5}, {"edt", -4},  {"cst", -6}, {"cdt", -5},
     {"mst", -7}, {"mdt", -6}, {"pst", -8}, {"pdt", -7}, {"bst", 1},   {"cet", 1},  {"cest", 2},
     {"eet", 2},  {"eest", 3}, {"jst", 9},  {"kst", 9},  {"aest", 10}, {"aedt", 11}});

/// A run of digits, or a month's name, which has none.
struct DateField {
  int value = 0;
  std::size_t digits = 0;

  bool is_year() const { return digits == 4 && value >= 1500 && value <= 2200; }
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
  for (const auto& [name, hours] : zone_names) {
    if (same_letters(text.rest(), name)) return 3600 * hours;
  }
  if (!text.take("utc")) text.take("gmt");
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

std::optional<double> days_of_three(const std::array<DateField, 3>& fields, char separator,
                                    DateOrder order) {
  const auto [first, second, third] = fields;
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

/// The first day of 1990Q2, Q2 1990, 1990M04 or the ISO week 1990-W14.
std::optional<double> parse_period(std::string_view cell) {
  DateScanner text(cell);
  DateField year = text.take_number(4);
  text.skip("- ");
  const bool is_week = text.take("w");
  const bool is_quarter = !is_week && text.take("q");
  if (!is_week && !is_quarter && !text.take("m")) return std::nullopt;
  const DateField part = text.take_number(2);
  text.skip("-/ ");
  if (year.digits == 0 && is_quarter) year = text.take_number(4);
  if (!year.is_year() || part.value == 0 || part.value > 53 || !text.rest().empty())
    return std::nullopt;
  if (!is_week) return days_of(year, {is_quarter ? (3 * part.value) - 2 : part.value, 2}, {1, 1});
  const std::chrono::sys_days in_first_week = std::chrono::year(year.value) / 1 / 4;
  const auto monday = in_first_week - (std::chrono::weekday(in_first_week) - std::chrono::Monday);
  return monday.time_since_epoch().count() + (7 * (part.value - 1));
}

std::optional<double> parse_month_year(std::string_view cell) {
  DateScanner text(cell);
  const int month = text.take_name(month_names);
  text.skip("-/.' ");
  const DateField year = text.take_number(2);
  return text.rest().empty() ? days_of(year, {month, 0}, {1, 1}) : std::nullopt;
}

std::optional<double> parse_season(std::string_view cell) {
  DateScanner text(cell);
  const DateField year = text.take_number(4);
  if (!year.is_year() || !(text.take("-") || text.take("/") || text.take("\u2013")))
    return std::nullopt;
  const std::string next = std::to_string(year.value + 1);
  if (text.rest() != next && text.rest() != next.substr(2)) return std::nullopt;
  return days_of(year, {1, 1}, {1, 1});
}

/// The days before a duration's time, as pandas and Python write them: `-1 days +`, `1 day,`.
std::optional<double> parse_day_count(std::string_view cell) {
  DateScanner text(cell);
  const bool is_negative = text.take("-");
  const DateField days = text.take_number(6);
  if (days.digits == 0 || !is_one_of(text.rest(), {" days", " days,", " day", " day,"}))
    return std::nullopt;
  return is_negative ? -days.value : days.value;
}

/// Passes over an ordinal's ending, and what follows a number in 2023年1月4日 or its Korean form.
void skip_suffix(DateScanner& text, DateField first) {
  for (const char* ordinal : {"st", "nd", "rd", "th"}) text.take(ordinal);
  if (!first.is_year()) return;
  for (const char* word : {"\u5E74", "\u6708", "\u65E5", "\uB144", "\uC6D4", "\uC77C"})
    text.take(word);
}

std::optional<double> parse_day(std::string_view cell, DateOrder order) {
  if (const auto start = parse_period(cell)) return start;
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
    skip_suffix(text, fields[0]);
    if (count == 1 && !text.rest().empty()) separator = text.rest()[0];
    text.skip("-/., ");
  }
  if (count == 3) return days_of_three(fields, separator, order);
  // A month stands for its first day.
  if (count != 2 || separator == '.' || separator == ',') return std::nullopt;
  if (fields[1].digits == 4) std::swap(fields[0], fields[1]);
  return fields[0].is_year() ? days_of(fields[0], fields[1], {1, 1}) : std::nullopt;
}

}  // namespace

std::optional<double> parse_date(std::string_view cell, DateOrder order) {
  constexpr double seconds_a_day = 86'400;
  if (order == DateOrder::month_year) return parse_month_year(cell);
  if (order == DateOrder::season) return parse_season(cell);
  std::size_t time = cell.find(':');
  if (time != std::string_view::npos) {
    time = cell.substr(0, time).find_last_not_of(decimal_digits) + 1;
  } else if (cell.size() > 9 && cell[8] == 'T') {
    time = 9;
  } else {
    return parse_day(cell, order);
  }
  std::string_view clock = cell.substr(time);
  std::string day(trimmed(cell.substr(0, time == 0 ? 0 : time - 1)));
  // C's ctime puts the year after the time.
  if (const std::size_t blank = clock.rfind(' ');
      time > 0 && blank != std::string_view::npos &&
      DateScanner(clock.substr(blank + 1)).take_number(5).is_year()) {
    day += clock.substr(blank);
    clock = clock.substr(0, blank);
  }
  const auto seconds = parse_time(clock);
  auto days = time == 0 ? 0.0 : parse_day_count(day);
  if (!days) days = parse_day(day, order);
  if (!seconds || !days) return std::nullopt;
  return *days + (*seconds / seconds_a_day);
}

bool is_date(std::string_view cell) {
  return std::ranges::any_of(date_orders,
                             [&](DateOrder order) { return parse_date(cell, order).has_value(); });
}

bool has_short_year(std::string_view cell) {
  const auto is_digit = [](char letter, char /*unused*/) { return letter >= '0' && letter <= '9'; };
  return std::ranges::search_n(cell, 4, '0', is_digit).empty();
}

bool resembles_date(std::string_view cell) {
  constexpr std::size_t most_other_bytes = 24;
  constexpr std::size_t longest = 80;
  if (cell.size() > longest) return false;
  bool has_year = false;
  bool has_month = false;
  bool has_day = false;
  std::size_t other_bytes = 0;
  for (DateScanner text(cell); text.skip("-/.,: "), !text.rest().empty();) {
    if (const DateField field = text.take_number(9); field.digits > 0) {
      // Only a time has longer numbers, in its fraction and its zone.
      if (field.digits > 2 && !field.is_year() && cell.find(':') == std::string_view::npos)
        return false;
      has_year = has_year || field.is_year();
      has_day = has_day || field.digits <= 2;
    } else if (text.take_name(month_names) > 0) {
      has_month = true;
    } else if (text.take_name(weekday_names) == 0) {
      text.take(text.rest().substr(0, 1));
      ++other_bytes;
    }
  }
  return has_day && (has_year ? other_bytes <= most_other_bytes : has_month && other_bytes == 0);
}

}  // namespace millrace::detail
