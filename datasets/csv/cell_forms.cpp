#include <algorithm>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/cell_forms.hpp>
#include <millrace/datasets/csv/number.hpp>

namespace millrace::detail {
namespace {

constexpr std::string_view ten_digits = "0123456789";

bool ends_in_digit(std::string_view cell) {
  return !cell.empty() && cell.back() >= '0' && cell.back() <= '9';
}

}  // namespace

bool is_gap(std::string_view cell) {
  return !ends_in_digit(cell) && is_one_of(cell, {"", "?", "na", "n/a", "n.a.", "<na>", "#n/a",
                                                  "nan", "nat", "null", "\\n"});
}

bool is_gap_in_numbers(std::string_view cell) {
  if (ends_in_digit(cell)) return false;
  if (is_gap(cell) || is_one_of(cell, {"missing", "..", "\u2013", "\u2014"})) return true;
  return is_missing(cell) && !name_has_word(std::string(cell), {"inf", "infinity"});
}

std::optional<bool> parse_boolean(std::string_view cell) {
  if (is_one_of(cell, {"true", "yes", "t", "y", "1", "1.0"})) return true;
  if (is_one_of(cell, {"false", "no", "f", "n", "0", "0.0"})) return false;
  return std::nullopt;
}

std::optional<Quantity> parse_quantity(std::string_view cell) {
  constexpr std::size_t longest_unit = 12;
  const bool has_digits = cell.find_first_of(ten_digits) != std::string_view::npos;
  if ((has_digits || !symbol_in(cell).empty()) && is_number(cell)) return Quantity{cell};
  if (!has_digits) return std::nullopt;

  const std::size_t start = cell.find_first_of("0123456789-");
  if (const std::string_view prefix = trimmed(cell.substr(0, start));
      is_one_of(prefix, {"usd", "eur", "gbp", "chf", "jpy", "cny", "inr", "cad", "aud", "us$", "r$",
                         "rs", "rs.", "kr"}) &&
      is_number(cell.substr(start))) {
    return Quantity{cell.substr(start), prefix};
  }
  // A unit may end in a power, as m2 does.
  const bool has_power =
      cell.size() > 2 && (cell.ends_with("m2") || cell.ends_with("m3") || cell.ends_with("ft2"));
  const std::size_t end =
      cell.substr(0, cell.size() - (has_power ? 1 : 0)).find_last_of(ten_digits) + 1;
  const Quantity quantity{cell.substr(0, end), trimmed(cell.substr(end))};
  if (quantity.unit.size() > longest_unit || is_one_of(quantity.unit, {"st", "nd", "rd", "th"}) ||
      quantity.unit.find_first_of("._@") == 0 || !is_number(quantity.number)) {
    return std::nullopt;
  }
  return quantity;
}

std::optional<std::string> form_of_measurement(std::string_view cell) {
  constexpr std::size_t longest = 40;
  if (cell.size() > longest) return std::nullopt;
  std::string form;
  bool has_fraction = false;
  while (!cell.empty()) {
    const std::size_t length =
        cell.substr(0, cell.find_first_not_of("0123456789.,")).find_last_of(ten_digits) + 1;
    const std::string_view number = cell.substr(0, length);
    // Such as 10.0.0.1, or 1.2.3.
    if (length > 0 && !is_number(number)) return std::nullopt;
    has_fraction = has_fraction || number.find_first_of(".,") != std::string_view::npos;
    form += length > 0 ? '0' : cell[0];
    cell.remove_prefix(std::max<std::size_t>(length, 1));
  }
  const auto numbers = std::ranges::count(form, '0');
  const bool is_phone = numbers >= 3 && form.find_first_not_of("0-+() ") == std::string::npos;
  const bool is_name =
      form.find_first_of("#_@") != std::string::npos || form.find("0.") != std::string::npos;
  const char first = lower_case(form)[0];
  const bool is_code = first >= 'a' && first <= 'z' && !has_fraction;
  if (numbers == 0 || is_phone || is_name || is_code) return std::nullopt;
  return form;
}

}  // namespace millrace::detail
