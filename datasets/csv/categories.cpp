#include <limits>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/categories.hpp>
#include <millrace/datasets/csv/cell_forms.hpp>
#include <millrace/datasets/csv/rows.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>

namespace millrace::detail {
namespace {

/// With single quotes, and `3` for a data frame's `3.0`.
std::string spelling_of(std::string_view cell) {
  if (is_gap(cell)) return "";
  if (cell.ends_with(".0") && whole_number(cell)) cell.remove_suffix(2);
  return plain_text(cell);
}

std::string normal_spelling(const std::string& spelling, bool folds_case) {
  std::string normal = folded(spelling, !folds_case);
  if (normal.size() > 1 && normal.ends_with('.')) normal.pop_back();
  return normal;
}

/// In short codes the case counts, as in the genotypes AA and Aa, or the ratings AAA and Aaa.
std::string category_key(const std::string& spelling) {
  const std::string normal = normal_spelling(spelling, false);
  return normal.size() <= 3 ? normal : normal_spelling(spelling, true);
}

}  // namespace

std::vector<std::string> find_categories(const std::vector<std::string_view>& column,
                                         std::span<const std::size_t> rows) {
  std::unordered_set<std::string_view> seen;
  std::map<std::string, std::string> by_key;
  for (const std::size_t row : rows) {
    if (!seen.insert(column[row]).second) continue;
    const std::string spelling = spelling_of(column[row]);
    by_key.try_emplace(category_key(spelling), spelling);
  }
  std::vector<std::string> categories;
  categories.reserve(by_key.size());
  for (const auto& [key, spelling] : by_key) categories.push_back(spelling);
  return categories;
}

std::vector<double> places_of_categories(const std::vector<std::string_view>& column,
                                         const std::vector<std::string>& categories) {
  constexpr double unknown = std::numeric_limits<double>::quiet_NaN();
  std::map<std::string, double> by_key;
  std::map<std::string, double> by_letters;
  for (std::size_t place = 0; place < categories.size(); ++place) {
    by_key.emplace(category_key(categories[place]), place);
    const auto [found, is_new] =
        by_letters.emplace(normal_spelling(categories[place], true), place);
    if (!is_new) found->second = unknown;
  }
  const auto look_up = [&](const std::string& spelling) {
    if (const auto found = by_key.find(category_key(spelling)); found != by_key.end()) {
      return found->second;
    }
    const auto alike = by_letters.find(normal_spelling(spelling, true));
    return alike == by_letters.end() ? unknown : alike->second;
  };
  std::unordered_map<std::string_view, double> by_cell;
  std::vector<double> places;
  places.reserve(column.size());
  for (const std::string_view cell : column) {
    const auto [found, is_new] = by_cell.try_emplace(cell);
    if (is_new) found->second = look_up(spelling_of(cell));
    places.push_back(found->second);
  }
  return places;
}

}  // namespace millrace::detail
