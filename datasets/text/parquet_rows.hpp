#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <millrace/datasets/parquet/parquet_file.hpp>
#include <millrace/datasets/text/text_place.hpp>

namespace millrace::detail {

/// The documents in a column of a Parquet file, with one page in memory. Throws InputError.
class ParquetRows {
 public:
  ParquetRows(ObjectPtr object, const std::string& column, const TextPlace& from);

  /// Empty for a null, and nothing after the last. The text lasts until the next call.
  std::optional<std::string_view> next();
  /// After the last row.
  TextPlace place() const;

 private:
  bool next_batch();

  ParquetFile file_;
  std::size_t column_;
  std::int64_t rows_;
  std::size_t next_group_ = 0;
  std::unique_ptr<ParquetCursor> cursor_;
  const ParquetBatch* batch_ = nullptr;
  std::size_t at_ = 0;
  std::int64_t row_ = 0;
};

}  // namespace millrace::detail
