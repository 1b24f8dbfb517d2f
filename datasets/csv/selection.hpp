#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include <millrace/datasets/csv.hpp>
#include <millrace/datasets/csv/csv_layout.hpp>

namespace millrace::detail {

/// Finds each of a table's columns in constant time. The columns must outlive it.
class ColumnIndex {
 public:
  explicit ColumnIndex(const std::vector<CsvColumn>& columns);

  const std::vector<CsvColumn>& columns() const { return *columns_; }

  /// The column of exactly this name, or else the only one that differs in no more than letter
  /// case, blanks and punctuation.
  std::optional<std::size_t> find_name(const std::string& name) const;
  /// The same for a model's feature. Throws InputError if `file` lacks it.
  std::size_t find_feature(const std::string& name, const std::filesystem::path& file) const;
  /// By name, by a position from 1, or as the only column of a group.
  std::optional<std::size_t> find_column(const std::string& name) const;

 private:
  /// A key that several columns share has no place.
  using Places = std::unordered_map<std::string, std::optional<std::size_t>>;

  const std::vector<CsvColumn>* columns_;
  Places exact_, lower_, bare_, grouped_;
};

/// Throws InputError, with the names that there are.
[[noreturn]] void refuse_absent(const std::vector<CsvColumn>& columns, std::string_view what,
                                std::string_view cure, const std::filesystem::path& file);

[[noreturn]] void refuse_for_few_columns(const std::filesystem::path& file);

struct CsvSelection {
  std::vector<CsvColumn> features;
  std::optional<CsvColumn> target;
  /// What was assumed, for the user; often empty.
  std::string note;
};

/// The columns that `options` ask for. Throws InputError.
CsvSelection select_columns(const std::vector<CsvColumn>& columns, const CsvOptions& options,
                            const std::filesystem::path& file);

}  // namespace millrace::detail
