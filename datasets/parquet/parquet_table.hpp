#pragma once

// A Parquet table becomes the rows that pandas would save as CSV, so that both are read alike.

#include <optional>
#include <string>

#include <millrace/datasets/csv/csv_layout.hpp>

namespace millrace::detail {

/// Nothing unless `data` is a Parquet file, a folder with some, a list or an address. The result
/// views `text`. Throws InputError.
std::optional<CsvLayout> read_parquet_table(const std::string& data, const CsvOptions& options,
                                            std::string& text);

}  // namespace millrace::detail
