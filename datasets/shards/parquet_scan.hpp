#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <millrace/datasets/folders/name_meaning.hpp>
#include <millrace/datasets/shards/parquet_images.hpp>

namespace millrace::detail {

/// What one file's footer and label column say.
struct ParquetScan {
  /// Their `shard` is 0.
  std::vector<ParquetBlock> blocks;
  /// Positions in `classes`, or plain numbers if that is empty; -1 for none.
  std::vector<std::int32_t> labels;
  std::vector<std::string> classes;
  /// Empty if it has none.
  std::string label_column;
  std::vector<std::string> unused_columns;
  /// Both are empty unless some row names its split.
  std::vector<layouts::SplitRole> splits;
  std::string split_column;
};

/// Reads the labels of `threads` row groups at a time. Throws `InputError`.
ParquetScan scan_parquet_images(const ObjectPtr& shard, const std::string& label_column,
                                std::size_t threads);

}  // namespace millrace::detail
