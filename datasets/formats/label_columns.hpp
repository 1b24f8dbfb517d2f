#pragma once

// Which columns of a label file hold the labels.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/formats/label_file.hpp>

namespace millrace::detail::layouts {

/// What has been seen of a column.
struct TableColumn {
  /// Empty if the table has no header, or the header leaves it blank.
  std::string heading;
  std::int64_t values = 0;
  bool has_only_numbers = true;
  bool has_only_flags = true;
  bool has_only_splits = true;
  bool has_only_files = true;
  /// Whether its numbers go up from row to row.
  bool counts = true;
  std::int64_t last_number = -1;

  void add(std::string_view cell);
  /// The split that `cell` stands for, if this is the column of splits.
  SplitRole split_in(std::string_view cell) const;
};

struct ColumnChoice {
  /// One column of labels, several that are one-hot, or none.
  std::vector<std::size_t> labels;
  std::optional<std::size_t> split;
};

/// Whether it says which split each row is in.
bool is_split_column(const TableColumn& column);

bool is_blank_label(std::string_view cell);

/// Such as `label`, but also `species` and `label_verified`.
bool may_head_labels(const std::string& heading);
/// The value of a cell of a one-hot column; nothing for any other.
std::optional<bool> flag_in(std::string_view cell);

/// `name` is the column with the images' names. Throws InputError if there are several candidates.
ColumnChoice choose_label_columns(const std::vector<TableColumn>& columns, std::size_t name,
                                  const LabelQuery& query, const std::filesystem::path& file);

}  // namespace millrace::detail::layouts
