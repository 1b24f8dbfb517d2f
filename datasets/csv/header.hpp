#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include <millrace/datasets/csv/rows.hpp>

namespace millrace::detail {

using CsvRows = std::span<const CsvRow>;

/// Places among a file's first rows. Any other row above `first_data` is a title or holds units.
struct CsvTop {
  std::optional<std::size_t> header;
  /// In a header of two levels: the upper one, and the row below them that names pandas' index.
  std::optional<std::size_t> groups, index_names;
  std::size_t first_data = 0;
};

/// Throws InputError if a row could be the header or a sample, and `options` do not settle it.
CsvTop find_top(CsvRows rows, char delimiter, const CsvOptions& options,
                const std::filesystem::path& file);

bool is_comment(const CsvRow& row);

/// Without a comment's `#`, which is a cell of its own where blanks part the cells.
CsvRow as_header(CsvRow row, char delimiter);

[[noreturn]] void refuse_for_no_rows(const std::filesystem::path& file);

}  // namespace millrace::detail
