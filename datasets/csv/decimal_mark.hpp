#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <millrace/datasets/csv/csv_layout.hpp>

namespace millrace::detail {

/// A file's decimal mark. Unless it is given, the first cell that can be read in one way only
/// decides it.
class DecimalMark {
 public:
  DecimalMark(Decimal given, char delimiter, std::filesystem::path file);

  bool is_settled() const { return !reason_.empty(); }
  void see(std::string_view cell, std::int64_t line, const CsvColumn& column);
  /// Once all cells are seen: throws InputError if one depends on a mark that none has settled.
  void refuse_doubt() const;

  /// Throws InputError unless the cell is a number that fits a 32-bit float.
  double read(std::string_view cell, std::int64_t line, const CsvColumn& column) const;

 private:
  char mark_;
  char delimiter_;
  std::filesystem::path file_;
  std::string reason_, doubt_;
};

}  // namespace millrace::detail
