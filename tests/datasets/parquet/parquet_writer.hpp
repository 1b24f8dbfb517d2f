#pragma once

// Link `millrace_parquet_writer`, and include this as "datasets/parquet/parquet_writer.hpp".

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace millrace::testing {

struct ColumnToWrite {
  enum class Type : std::uint8_t {
    text,
    binary,
    boolean,
    int64,
    uint32,
    float32,
    float64,
    cents,         ///< A decimal with two places.
    date,          ///< Days since 1970.
    milliseconds,  ///< Since 1970.
    int96,         ///< The same, in the old form.
    list,          ///< Of one integer each.
  };

  /// Neighbours such as "image.bytes" and "image.path" become one struct.
  std::string name;
  /// Numbers are written out; a boolean is 0 or 1.
  std::vector<std::optional<std::string>> values;
  Type type = Type::text;
};

struct ParquetWriting {
  /// The rows of each row group, which may be 0. The last count repeats.
  std::vector<std::int64_t> group_rows = {1000};
  /// Snappy and dictionaries, or else neither.
  bool is_packed = true;
  bool has_checksums = false;
  std::map<std::string, std::string> metadata;
};

/// Makes the parent folders too. Skips the running test in a build without libparquet.
void write_parquet(const std::filesystem::path& file, const std::vector<ColumnToWrite>& columns,
                   const ParquetWriting& how = {});

/// As Hugging Face's `datasets` writes them: `image`, a struct of `bytes` and `path`, and `label`,
/// with the class names in the metadata unless there are none.
void write_parquet_images(const std::filesystem::path& file, const std::vector<std::string>& images,
                          const std::vector<int>& labels, const std::vector<std::string>& classes,
                          ParquetWriting how = {});

}  // namespace millrace::testing
