#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <millrace/datasets/csv.hpp>

namespace millrace {

enum class ColumnKind : std::uint8_t { number, boolean, date, category };
/// `month_year` reads Jan-15 as January 2015, and `season` reads 2011-12 as the year 2011.
enum class DateOrder : std::uint8_t { year_first, day_first, month_first, month_year, season };

/// How a column's cells become numbers: one, or one for each category.
struct ColumnEncoding {
  std::string name;
  ColumnKind kind = ColumnKind::number;
  /// What stands beside each number, such as "kg".
  std::string unit;
  /// The percent or currency sign in its numbers.
  std::string symbol;
  /// Of dates whose form leaves it open.
  std::optional<DateOrder> order;
  /// The empty one stands for a gap.
  std::vector<std::string> categories;
  /// Each number becomes (x - center) / scale. A gap or an unknown category becomes zeros.
  std::vector<double> centers, scales;
};

/// All that turns a table's rows into a model's samples.
struct TableEncoding {
  /// The names of all columns of the training file, for a file that has none.
  std::vector<std::string> columns;
  std::vector<ColumnEncoding> features;
  /// A sample's target is centred, but keeps its units.
  ColumnEncoding target;
  /// [inputs, numbers]: it makes the features' numbers into inputs that are uncorrelated and of
  /// variance 1 on the training rows. Empty for a table that is too wide.
  std::vector<std::vector<double>> whitening;
  /// The columns that are not used.
  std::vector<LeftOut> left_out;

  /// The count of a sample's features.
  std::int64_t inputs() const;
};

struct TableReading {
  /// The target's name or its position from 1. If empty, the encoding's, or else the last column.
  std::string target;
  /// Columns to leave out, named in the same way.
  std::vector<std::string> ignore;
  /// For `encode_table`: no target is read, so every row is kept. The samples' targets are 0.
  bool inputs_only = false;
  Decimal decimal = Decimal::detect;
  std::optional<bool> header;
  TextDecoding decoding;
};

struct EncodedTable {
  TableEncoding encoding;
  std::shared_ptr<const Table> samples;
  /// Of the values in the used columns, before any arithmetic on them.
  std::string fingerprint;
  /// Besides the columns that the encoding lists.
  std::vector<LeftOut> left_out;
  /// For the user: gaps that were filled, and categories that the encoding lacks.
  std::vector<std::string> notes;
};

/// For a count of samples, which of them are held out.
using HeldOutRows = std::function<std::vector<bool>(std::int64_t)>;

/// Reads a table of numbers, categories, dates and gaps (see docs/reference/tables.md). Its
/// encoding is fitted to the rows that are not held out. Throws InputError.
EncodedTable fit_table(const std::filesystem::path& file, const TableReading& reading = {},
                       const HeldOutRows& held_out = {});

/// Reads a table as an earlier one was read. Throws InputError.
EncodedTable encode_table(const std::filesystem::path& file, const TableEncoding& encoding,
                          const TableReading& reading = {});

}  // namespace millrace
