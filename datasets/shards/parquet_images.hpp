#pragma once

#include <cstdint>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/parquet/parquet_file.hpp>

namespace millrace::detail {

/// The image column of a row group that has rows.
struct ParquetBlock {
  std::int32_t shard = 0, row_group = 0, column = 0, rows = 0;
  /// Within the shard.
  std::int64_t first_row = 0;
  std::int64_t bytes = 0, stored_bytes = 0;
  bool is_plain = false;
};

/// The blocks' rows, in order. They are read in place if all are plain and local.
DatasetPtr open_parquet_images(std::vector<ObjectPtr> shards, std::vector<ParquetBlock> blocks,
                               std::vector<std::int32_t> labels, std::int64_t cache_bytes);

}  // namespace millrace::detail
