#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <millrace/datasets/reading.hpp>
#include <millrace/datasets/table.hpp>

namespace millrace {

/// The mark before a number's fraction. `detect` refuses a file that could be read either way.
enum class Decimal : std::uint8_t { detect, point, comma };

struct CsvOptions {
  /// The target's name or its position from 1; the last column if empty.
  std::string target;
  /// A trained model's `feature_names()`; every column but the target if empty. They are matched
  /// by name if both the model and the file have names of their own, and else by position.
  std::vector<std::string> features;
  /// With `features`: the target is NaN where its column is absent or its cell holds no number.
  bool target_optional = false;
  Decimal decimal = Decimal::detect;
  /// Whether the first row names the columns. Unset, a row that could be either is refused.
  std::optional<bool> header;
  TextDecoding decoding;
};

/// Reads a table that has a number in every cell that is used, as spreadsheets and scripts save it
/// or as Parquet (see docs/reference/tables.md), whatever the locale. Names are valid UTF-8. What
/// is left out is told through `notice`. For text, dates and gaps, see `fit_table`. Throws
/// InputError.
std::shared_ptr<const Table> read_csv(const std::filesystem::path& data,
                                      const CsvOptions& options = {});

}  // namespace millrace
