#pragma once

// How the lines of a label file are cut, and which image each is about.

#include <filesystem>
#include <optional>
#include <string_view>

#include <millrace/datasets/csv/rows.hpp>
#include <millrace/datasets/formats/label_file.hpp>
#include <millrace/datasets/reading.hpp>

namespace millrace::detail::layouts {

struct LabelColumns {
  char delimiter = ',';
  std::size_t name = 0;
  /// Only `ReadingRules::version_1` chooses it with the name; else it is the same.
  std::size_t label = 1;
};

struct LabelEntry {
  std::int64_t image = -1;
  /// If blanks part the cells and the name comes first, all that follows it.
  std::string_view label;
};

/// Whether a cell is a usual heading of labels, of files' names, or of row numbers.
bool heads_labels(std::string_view cell);
bool heads_names(std::string_view cell);
bool heads_index(std::string_view cell);

/// Kaggle's labels go on with the four numbers of a box.
std::string_view without_boxes(std::string_view label);

LabelEntry entry_in(const CsvRow& row, const LabelColumns& columns, const ImageIndex& index);

/// The way to cut the text that finds most images; nothing if it names none.
std::optional<LabelColumns> find_columns(std::string_view text, const ImageIndex& index,
                                         ReadingRules rules);

/// A file with only a class's name on each line follows the sorted images. Throws InputError for
/// any other.
LabelTable labels_in_order(std::string_view text, const std::filesystem::path& file,
                           const ImageIndex& index);

}  // namespace millrace::detail::layouts
