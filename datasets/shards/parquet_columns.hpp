#pragma once

// Which columns of a Parquet file hold the images and their labels.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <millrace/datasets/parquet/parquet_file.hpp>

namespace millrace::detail {

struct ParquetImageColumns {
  std::size_t image = 0;
  std::optional<std::size_t> label;
  /// A column of text that is named as `split` is.
  std::optional<std::size_t> split;
  /// What the file's metadata calls the labels 0, 1...; empty if it does not say.
  std::vector<std::string> class_names;
  /// The top level's other names.
  std::vector<std::string> unused;
};

/// `label_column` may be empty. Throws `InputError` if there is no image column, or a choice to
/// make.
ParquetImageColumns choose_image_columns(const ParquetFile& file, const std::string& label_column);

}  // namespace millrace::detail
