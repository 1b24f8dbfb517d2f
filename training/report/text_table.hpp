#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include <fmt/format.h>

namespace millrace::detail {

using TextRow = std::vector<std::string>;

/// Rows of equal length, with the first column flush left and the others flush right.
inline std::string text_table(const std::vector<TextRow>& rows) {
  std::vector<std::size_t> widths(rows.at(0).size(), 1);
  for (const TextRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const TextRow& row : rows) {
    text += fmt::format("{:<{}}", row[0], widths[0]);
    for (std::size_t i = 1; i < row.size(); ++i) text += fmt::format("  {:>{}}", row[i], widths[i]);
    text += '\n';
  }
  return text;
}

}  // namespace millrace::detail
