#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/csv_layout.hpp>
#include <millrace/datasets/csv/header.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/io/text_file.hpp>
#include <millrace/datasets/parquet/parquet_table.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {
namespace {

std::string on_one_line(std::string name) {
  std::ranges::replace_if(name, [](unsigned char byte) { return byte < ' '; }, ' ');
  return name;
}

/// On one line, with single quotes and without the `# ` that NumPy puts before a header.
std::string name_in(const CsvRow& header, std::size_t place) {
  std::string_view cell = header.cell(place);
  if (place == 0 && cell.starts_with("# ") && !cell.starts_with("# of "))
    cell = trimmed(cell.substr(1));
  return on_one_line(plain_text(cell));
}

/// Whether the lower level of a header lacks a name or repeats one, as `mean,max,mean` does.
bool needs_groups(const CsvRow& header, const CsvRow& groups) {
  std::set<std::string_view> seen{""};
  for (std::size_t place = 0; place < groups.cells.size(); ++place) {
    if (!groups.cells[place].empty() && !seen.insert(header.cell(place)).second) return true;
  }
  return false;
}

/// `groups` and `index_names` are the rows of `CsvTop`, or have no cells.
void name_columns(CsvLayout& layout, CsvRows data, const CsvRow& groups,
                  const CsvRow& index_names) {
  const bool joins_levels = needs_groups(layout.header, groups);
  const bool has_header = !layout.header.cells.empty();
  ColumnNamer namer;
  for (std::size_t place = 0; place < layout.width; ++place) {
    std::string name = name_in(layout.header, place);
    const std::string group = name_in(groups, place);
    if (joins_levels && !group.empty()) name = name.empty() ? group : group + " " + name;
    if (place < index_names.cells.size()) name = name_in(index_names, place);
    if (name.empty() &&
        std::ranges::all_of(data, [&](auto& row) { return row.cell(place).empty(); })) {
      layout.empty_columns.push_back(place);
    } else if (has_header && layout.columns.empty() &&
               (name.empty() || name.starts_with("Unnamed: 0"))) {
      layout.left_out.push_back({default_column_name(place), 1, "it is an index with no name"});
    } else {
      if (name.empty()) name = default_column_name(layout.columns.size());
      layout.columns.push_back({.index = place, .name = namer.name_for(name), .group = group});
    }
  }
}

std::size_t commonest_width(CsvRows rows) {
  std::map<std::size_t, int> counts;
  std::size_t commonest = 0;
  for (const auto& row : rows) {
    const int count = ++counts[row.cells.size()];
    if (count > counts[commonest]) commonest = row.cells.size();
  }
  return commonest;
}

/// Unlike the commonest, it counts a last column that has more gaps than values.
std::size_t fullest_width(CsvRows rows) {
  const std::size_t usual = usual_width(rows);
  std::size_t fullest = 0;
  for (const auto& row : rows) {
    if (row.width == usual) fullest = std::max(fullest, row.cells.size());
  }
  return fullest;
}

/// For a model of one feature, `1,5` may be that feature alone, or the feature and a target.
void check_not_one_column(const CsvLayout& layout, const CsvOptions& options,
                          const std::filesystem::path& file) {
  if (options.features.size() != 1 || !options.target_optional ||
      options.decimal != Decimal::detect || layout.data.delimiter() != ',' ||
      !layout.header.cells.empty() || layout.width != 2) {
    return;
  }
  const auto rows = layout.data.sample();
  const auto joined = [](const auto& row) {
    return fmt::format("{},{}", row.cell(0), row.cell(1));
  };
  if (std::ranges::all_of(
          rows, [&](auto& row) { return is_number(joined(row)) || row.cells.size() == 1; })) {
    refuse(file,
           "line {}: the commas may part two columns or be decimal commas; pass --decimal point or "
           "--decimal comma",
           rows.front().line);
  }
}

/// R's `write.table` starts each row with its name, and gives that column no cell in the header.
bool has_row_names(const CsvRow& header, CsvRows data, char delimiter) {
  if (data.size() < 2 && delimiter != ' ') return false;
  std::set<std::string_view> names;
  return std::ranges::all_of(data, [&](const CsvRow& row) {
    // Between commas, any other number may be the start of 1,234.
    return row.width == header.cells.size() + 1 && !header.padded && !row.padded &&
           names.insert(row.cells[0]).second &&
           (delimiter == ' ' || delimiter == '\t' || !is_number(row.cells[0]) ||
            row.cells[0] == std::to_string(names.size()));
  });
}

}  // namespace

std::string ColumnNamer::name_for(std::string wanted) {
  const std::string stem = on_one_line(std::move(wanted));
  std::string name = stem;
  while (!uses_.try_emplace(name, 0).second) name = fmt::format("{}.{}", stem, ++uses_[stem]);
  return name;
}

bool CsvLayout::holds_data(const CsvRow& row) const {
  if (is_all_data) return true;
  // A category may start with the sign of a comment, as #ff0000 does.
  const bool is_tagged = may_hold_text && row.width == width && !row.cells[0].starts_with("# ") &&
                         !row.cells[0].starts_with("```");
  return (is_tagged || !is_comment(row)) &&
         (row.cells != header.cells || is_number(row.cells.back()));
}

void CsvLayout::check_width(const CsvRow& row, std::size_t least,
                            const std::filesystem::path& file) const {
  if (row.cells.size() > width || row.width < least) {
    const bool is_long = row.cells.size() > width;
    const std::size_t count = is_long ? row.cells.size() : row.width;
    refuse(file, "line {} has {} cell{}, but {} {}; give every row the same columns{}", row.line,
           count, count == 1 ? "" : "s",
           header.cells.empty() ? "the first rows have"
                                : fmt::format("the header on line {} has", header.line),
           width,
           is_long && data.delimiter() == ',' ? ", and put cells that hold a comma in quotes" : "");
  }
  for (const auto place : empty_columns) {
    if (row.cell(place).empty()) continue;
    refuse(
        file,
        "line {}, column {}: {} stands in a column that starts empty; fill the column or remove it",
        row.line, place + 1, excerpt(row.cell(place)));
  }
}

std::string place_of(std::int64_t line, const CsvColumn& column) {
  return fmt::format("{} {}, column {}{}", column.row_word, line, column.index + 1,
                     column.name.starts_with("column ") ? "" : " (" + excerpt(column.name) + ")");
}

CsvLayout find_csv_layout(CsvReader reader, const std::filesystem::path& file,
                          const CsvOptions& options) {
  std::vector<CsvRow> rows = reader.sample();
  for (const auto& row : rows) {
    if (row.cells.size() > max_columns) {
      refuse(file, "line {} has more than the limit of {} columns; use fewer", row.line,
             max_columns);
    }
  }
  const CsvTop top = find_top(rows, reader.delimiter(), options, file);
  if (top.first_data == rows.size()) refuse_for_no_rows(file);
  CsvLayout layout{
      .data = reader,
      .header = top.header ? as_header(rows[*top.header], reader.delimiter()) : CsvRow{},
      .may_hold_text = options.decoding.rules != ReadingRules::version_1};
  CsvRow passed;
  for (std::size_t row = 0; row < top.first_data; ++row) layout.data.next(passed);

  const CsvRow groups = top.groups ? rows[*top.groups] : CsvRow{};
  const CsvRow index_names = top.index_names ? rows[*top.index_names] : CsvRow{};
  if (layout.header.cells.size() < groups.cells.size())
    layout.header.cells.resize(groups.cells.size());
  const std::size_t header_rows =
      (top.header ? 1 : 0) + (top.groups ? 1 : 0) + (top.index_names ? 1 : 0);
  if (const std::int64_t titles = top.first_data - header_rows; titles > 0) {
    layout.left_out.push_back({fmt::format("text above line {}", rows[top.first_data].line), titles,
                               "it is a title, a comment or units"});
  }
  rows.erase(rows.begin(), rows.begin() + static_cast<std::ptrdiff_t>(top.first_data));
  layout.width = top.header ? layout.header.cells.size() : usual_width(rows);
  std::erase_if(rows, [&](const CsvRow& row) { return !layout.holds_data(row); });
  if (rows.empty()) refuse_for_no_rows(file);
  if (top.header && has_row_names(layout.header, rows, reader.delimiter())) {
    layout.header.cells.emplace(layout.header.cells.begin());
  }
  layout.width = top.header ? layout.header.cells.size() : commonest_width(rows);
  if (!top.header && layout.may_hold_text) layout.width = fullest_width(rows);
  name_columns(layout, rows, groups, index_names);
  if (!top.header && std::ranges::all_of(rows, &CsvRow::padded)) {
    layout.left_out.push_back({default_column_name(layout.width), 1, "it is empty"});
  }
  check_not_one_column(layout, options, file);
  return layout;
}

CsvLayout read_table(const std::filesystem::path& data, const CsvOptions& options,
                     std::string& text) {
  if (auto layout = read_parquet_table(data, options, text)) return std::move(*layout);
  text = read_text_file(data, max_table_mebibytes, options.decoding, "save the table as CSV");
  return find_csv_layout(open_rows(text, options), data, options);
}

std::filesystem::path table_name(const std::filesystem::path& data) {
  return data_without_credentials(data.native());
}

void refuse_unread(const CsvColumn& column, const std::filesystem::path& file) {
  refuse(file,
         "column {} can be neither the target nor a feature, as {}; name another with --target, or "
         "save it as single numbers or text",
         excerpt(column.name), column.unread);
}

}  // namespace millrace::detail
