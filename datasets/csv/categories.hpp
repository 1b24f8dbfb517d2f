#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail {

/// The categories in these rows of a column, each in one spelling. A gap is the empty one.
/// Spellings may differ in Unicode form, in a final full stop, and past three letters in their
/// case.
std::vector<std::string> find_categories(const std::vector<std::string_view>& column,
                                         std::span<const std::size_t> rows);

/// Each cell's place among `categories`, or NaN. Letter case may differ wherever only one then
/// fits.
std::vector<double> places_of_categories(const std::vector<std::string_view>& column,
                                         const std::vector<std::string>& categories);

}  // namespace millrace::detail
