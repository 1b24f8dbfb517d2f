#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/parquet/cell_text.hpp>
#include <millrace/datasets/parquet/parquet_table.hpp>
#include <millrace/datasets/parquet/table_parts.hpp>

namespace millrace::detail {
namespace {

/// The chunks of a remote row group's fields, in one request, unless much else lies between them.
class FetchedChunks {
 public:
  FetchedChunks(const ParquetFile& part, const ParquetRowGroup& group,
                const std::vector<TableField>& fields)
      : start_(part.object().size()) {
    constexpr std::int64_t most_bytes = 256 << 20;
    constexpr std::int64_t most_wasted = 16 << 20;
    std::int64_t end = 0;
    std::int64_t needed = 0;
    for (const TableField& field : fields) {
      if (!field.column) continue;
      const ParquetChunk& chunk = group.chunks[*field.column];
      start_ = std::min(start_, chunk.offset);
      end = std::max(end, chunk.offset + chunk.stored_bytes);
      needed += chunk.stored_bytes;
    }
    if (!part.object().is_remote() || needed == 0) return;
    if (end - start_ > std::min(most_bytes, needed + most_wasted)) return;
    bytes_ = bytes_at(part.object(), start_, end - start_);
  }

  /// Empty if they were not fetched.
  std::string_view of(const ParquetChunk& chunk) const {
    if (bytes_.empty()) return {};
    return std::string_view(bytes_).substr(chunk.offset - start_, chunk.stored_bytes);
  }

 private:
  std::int64_t start_;
  std::string bytes_;
};

/// One field's cells in a row group.
class FieldCells {
 public:
  FieldCells(const ParquetFile& part, std::size_t row_group, const TableField& field,
             const FetchedChunks& fetched)
      : part_(part), field_(field) {
    if (!field.column) return;
    const ParquetChunk& chunk = part.row_groups()[row_group].chunks[*field.column];
    cursor_ = part.read(row_group, *field.column, fetched.of(chunk));
  }

  /// `row` counts within the part.
  std::string next(std::int64_t row, Decimal decimal) {
    if (!field_.column) {
      const std::uint64_t number = field_.start + (static_cast<std::uint64_t>(field_.step) * row);
      return field_.step == 0 ? field_.constant : std::to_string(static_cast<std::int64_t>(number));
    }
    if (batch_ == nullptr || ++at_ == batch_->size()) {
      batch_ = cursor_->next();
      at_ = 0;
    }
    return cell_text(*batch_, at_, part_.columns()[*field_.column], field_.duration_scale, decimal);
  }

 private:
  const ParquetFile& part_;
  const TableField& field_;
  std::unique_ptr<ParquetCursor> cursor_;
  const ParquetBatch* batch_ = nullptr;
  std::size_t at_ = 0;
};

void append_csv_cell(std::string& text, std::string_view cell) {
  if (cell.find_first_of(",\"'\r\n") == std::string_view::npos) {
    text += cell;
    return;
  }
  text += '"';
  for (const char letter : cell) text.append(letter == '"' ? 2 : 1, letter);
  text += '"';
}

void append_part_rows(const ParquetFile& part, const std::vector<TableField>& fields,
                      Decimal decimal, std::string& text) {
  std::int64_t row = 0;
  for (std::size_t group = 0; group < part.row_groups().size(); ++group) {
    if (part.row_groups()[group].rows == 0) continue;
    const FetchedChunks fetched(part, part.row_groups()[group], fields);
    std::vector<FieldCells> columns;
    columns.reserve(fields.size());
    for (const TableField& field : fields) columns.emplace_back(part, group, field, fetched);
    for (const std::int64_t end = row + part.row_groups()[group].rows; row < end; ++row) {
      bool is_blank = true;
      for (std::size_t place = 0; place < fields.size(); ++place) {
        std::string cell = columns[place].next(row, decimal);
        if (valid_utf8_length(cell) < cell.size()) {
          refuse(part.name(), "row {}, column {}: the text is not UTF-8; save the table again",
                 row + 1, excerpt(fields[place].name));
        }
        is_blank = is_blank && trimmed(cell).empty();
        const bool is_last = place + 1 == fields.size();
        // A line with no content would be passed over.
        append_csv_cell(text, is_last && is_blank ? "NA" : cell);
        text += is_last ? '\n' : ',';
        if (text.size() <= max_table_mebibytes << 20U) continue;
        refuse(part.name(), "takes the table past the limit of {} MiB as text; use fewer rows",
               max_table_mebibytes);
      }
    }
  }
}

/// Leaves out those with no name, and makes the others' names differ.
std::vector<TableField> named_fields(const ParquetFile& part, const std::string& data,
                                     std::int64_t& unnamed) {
  std::vector<TableField> fields = table_fields(part, data);
  unnamed = std::erase_if(fields, [](TableField& field) { return trimmed(field.name).empty(); });
  ColumnNamer namer;
  for (TableField& field : fields) {
    if (valid_utf8_length(field.name) < field.name.size()) {
      refuse(part.name(), "the name of a column is not UTF-8; save the table again");
    }
    field.name = namer.name_for(std::string(trimmed(field.name)));
  }
  if (fields.empty()) refuse(part.name(), "has no columns");
  if (fields.size() > max_columns) {
    refuse(part.name(), "has more than the limit of {} columns; use fewer", max_columns);
  }
  return fields;
}

/// In the order of the table's `columns`.
std::vector<TableField> matched_fields(const ParquetFile& part, std::vector<TableField> fields,
                                       std::vector<CsvColumn>& columns, const std::string& first) {
  const auto refuse_part = [&](const char* verb, const std::string& name) {
    refuse(part.name(), "{} column {}, unlike {}; give only parts that have the same columns", verb,
           excerpt(name), first);
  };
  std::map<std::string, TableField> by_name;
  for (TableField& field : fields) by_name.emplace(field.name, field);
  fields.clear();
  for (CsvColumn& column : columns) {
    auto found = by_name.extract(column.name);
    if (!found) refuse_part("has no", column.name);
    if (column.unread.empty()) column.unread = found.mapped().unread;
    fields.push_back(std::move(found.mapped()));
  }
  if (!by_name.empty()) refuse_part("has a", by_name.begin()->first);
  return fields;
}

}  // namespace

std::optional<CsvLayout> read_parquet_table(const std::string& data, const CsvOptions& options,
                                            std::string& text) {
  CsvLayout layout{.data = {"", ','}, .is_all_data = true};
  const std::vector<ObjectPtr> objects = find_table_parts(data, layout.left_out);
  if (objects.empty()) return std::nullopt;
  const std::string shown = data_without_credentials(data);
  if (options.header == false) refuse(shown, "Parquet names its columns; leave out --header no");

  std::string first;
  std::size_t cells = 0;
  for (const ObjectPtr& object : objects) {
    const ParquetFile part(object);
    if (part.rows() == 0) continue;
    std::int64_t unnamed = 0;
    std::vector<TableField> fields = named_fields(part, data, unnamed);
    if (first.empty()) {
      first = part.name();
      if (unnamed > 0) layout.left_out.push_back({"the index", unnamed, "it has no name"});
      for (const TableField& field : fields) {
        layout.columns.push_back({.index = layout.width++, .name = field.name, .row_word = "row"});
      }
    }
    cells += part.rows() * layout.width;
    if (cells > max_cells)
      refuse(shown, "has more than the limit of {} cells; use fewer", max_cells);
    append_part_rows(part, matched_fields(part, std::move(fields), layout.columns, first),
                     options.decimal, text);
  }
  if (first.empty()) refuse(shown, "has no rows");
  // Only that it has cells matters.
  layout.header.cells.resize(layout.width);
  layout.data = CsvReader(text, ',', CsvReader::Count::rows);
  return layout;
}

}  // namespace millrace::detail
