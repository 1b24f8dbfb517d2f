#include <algorithm>

#include <millrace/datasets/csv/cell_forms.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/io/text.hpp>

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
  if (cell.find_first_of(ten_digits) == std::string_view::npos) return std::nullopt;
  if (is_number(cell)) return Quantity{cell};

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
      !is_number(quantity.number)) {
    return std::nullopt;
  }
  return quantity;
}

}  // namespace millrace::detail
