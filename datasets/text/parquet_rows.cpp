#include <algorithm>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/text/parquet_rows.hpp>

namespace millrace::detail {
namespace {

/// Impala and old versions of Spark store their strings as binary.
bool may_hold_text(const ParquetColumn& column) {
  return column.type == ParquetType::text || column.type == ParquetType::binary;
}

std::string how_to_name_text_column(const ParquetFile& file) {
  std::string names;
  int count = 0;
  for (const ParquetColumn& column : file.columns()) {
    if (column.type != ParquetType::text || ++count > 50) continue;
    names += (names.empty() ? "" : " or ") + excerpt(column.name);
  }
  return names.empty() ? "save each document as a string, or conversations as JSON Lines"
                       : "name the text with --text-field " + names;
}

std::size_t text_column(const ParquetFile& file, const std::string& name) {
  const std::optional<std::size_t> found = file.find_column(name);
  if (found && may_hold_text(file.columns()[*found])) return *found;
  // A writer that was given no rows may know no types, or no columns.
  if (file.rows() == 0) return 0;
  if (found || std::ranges::count(file.columns(), name, &ParquetColumn::field) > 0) {
    const auto is_all_null = [&](const ParquetRowGroup& group) {
      return group.chunks[*found].nulls == group.rows;
    };
    if (found && std::ranges::all_of(file.row_groups(), is_all_null)) return *found;
    refuse(file.name(), "the column {} does not hold a string in each row; {}", excerpt(name),
           how_to_name_text_column(file));
  }
  refuse(file.name(), "has no column {}, only {}; {}", excerpt(name), file.field_names(),
         how_to_name_text_column(file));
}

}  // namespace

ParquetRows::ParquetRows(ObjectPtr object, const std::string& column, const TextPlace& from)
    : file_(std::move(object)), column_(text_column(file_, column)), rows_(file_.rows()) {
  const auto& groups = file_.row_groups();
  while (next_group_ < groups.size() && row_ + groups[next_group_].rows <= from.offset) {
    row_ += groups[next_group_++].rows;
  }
  while (row_ < from.offset && next_batch()) {
    at_ = std::min<std::size_t>(batch_->size(), from.offset - row_);
    row_ += static_cast<std::int64_t>(at_);
  }
}

bool ParquetRows::next_batch() {
  at_ = 0;
  for (batch_ = cursor_ ? cursor_->next() : nullptr; batch_ == nullptr; batch_ = cursor_->next()) {
    cursor_.reset();
    const auto& groups = file_.row_groups();
    while (next_group_ < groups.size() && groups[next_group_].rows == 0) ++next_group_;
    if (next_group_ == groups.size()) return false;
    cursor_ = file_.read(next_group_++, column_);
  }
  return true;
}

std::optional<std::string_view> ParquetRows::next() {
  while (batch_ == nullptr || at_ == batch_->size()) {
    if (!next_batch()) return std::nullopt;
  }
  const std::string_view text = batch_->is_null[at_] ? "" : batch_->bytes[at_];
  if (const std::size_t valid = valid_utf8_length(text); valid < text.size()) {
    refuse(file_.name(),
           "row {} (counted from 0) is not valid UTF-8 at byte {} (0x{:02x}) of the column {}; "
           "repair or drop that row",
           row_, valid, static_cast<std::uint8_t>(text[valid]),
           excerpt(file_.columns()[column_].name));
  }
  ++at_;
  ++row_;
  return text;
}

TextPlace ParquetRows::place() const {
  const double share = static_cast<double>(row_) / static_cast<double>(std::max(rows_, row_ + 1));
  const double bytes = share * static_cast<double>(file_.object().size());
  return {.offset = row_, .stored_bytes = static_cast<std::int64_t>(bytes)};
}

}  // namespace millrace::detail
