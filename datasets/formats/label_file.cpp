#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/formats/label_columns.hpp>
#include <millrace/datasets/formats/label_file.hpp>
#include <millrace/datasets/formats/label_rows.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>

namespace millrace::detail::layouts {
namespace {
namespace fs = std::filesystem;

std::string text_of_cell(std::string_view cell) {
  return undoubled_quotes(composed(cell));
}

/// The position of the 1 in a cell such as `[0, 1, 0]` or `0 1 0`, else the cell without any boxes.
std::string label_in_cell(std::string_view cell) {
  const bool has_brackets = cell.starts_with('[') && cell.ends_with(']');
  std::string list(has_brackets ? cell.substr(1, cell.size() - 2) : cell);
  if (has_brackets) std::ranges::replace(list, ',', ' ');
  CsvRow row;
  CsvReader(list, ' ').next(row);
  if (!has_brackets && !std::ranges::all_of(row.cells, is_number)) {
    return text_of_cell(without_boxes(cell));
  }
  if (row.cells.size() == 1) return text_of_cell(row.cells[0]);
  const auto is_hot = [](std::string_view one) { return flag_in(one).value_or(true); };
  const auto hot = std::ranges::find_if(row.cells, is_hot);
  const bool is_one_hot = std::ranges::count_if(row.cells, is_hot) == 1 && flag_in(*hot);
  return is_one_hot ? std::to_string(hot - row.cells.begin()) : text_of_cell(cell);
}

class LabelParser {
 public:
  LabelParser(std::string_view text, const LabelColumns& cut, const ImageIndex& index,
              const LabelQuery& query)
      : text_(text), cut_(cut), index_(index), query_(query) {
    find_header();
  }

  LabelTable parse(const fs::path& file) {
    bool has_own_paths = false;
    for_each_row([&](const CsvRow& row, std::int64_t image) {
      if (image < 0) return;
      columns_.resize(std::max(columns_.size(), row.cells.size()));
      for (std::size_t i = 0; i < row.cells.size(); ++i) columns_[i].add(row.cells[i]);
      has_own_paths = has_own_paths || role_in_path(row) == query_.role;
    });
    choice_ = choose_label_columns(columns_, cut_.name, query_, file);
    LabelTable table{.file = file};
    if (choice_.labels.empty()) return table;
    describe_choice(table);
    table.labels.resize(index_.images().size());
    for_each_row([&](const CsvRow& row, std::int64_t image) {
      const SplitRole role = choice_.split
                                 ? columns_[*choice_.split].split_in(row.cell(*choice_.split))
                                 : SplitRole::none;
      if (is_about_other_split(row, role, has_own_paths)) return;
      if (image < 0) {
        table.unmatched_rows += row.cells.size() > 1 ? 1 : 0;
      } else if (std::string label = label_in(row, table); !label.empty()) {
        table.set(index_, image, {std::move(label), row.line, role});
      }
    });
    return table;
  }

 private:
  /// Cuts a line with blanks into a name, and a label or several columns.
  std::int64_t cut_row(CsvRow& row) const {
    const auto [image, rest] = entry_in(row, cut_, index_);
    if (image < 0 || cut_.delimiter != ' ' || cut_.name > 0 || rest.empty()) return image;
    const auto first =
        std::ranges::find(row.cells, rest.data(), [](auto cell) { return cell.data(); });
    const char* start = row.cells[0].data();
    row.cells[0] = {start, first[-1].data() + first[-1].size()};
    row.cells.erase(row.cells.begin() + 1, first);
    const bool has_columns = (header_width_ > 2 && header_width_ == row.cells.size()) ||
                             std::all_of(row.cells.begin() + 1, row.cells.end(), is_number);
    if (!has_columns) row.cells = {row.cells[0], rest};
    return image;
  }

  /// Of the rows before the first about an image, it is the one with usual headings, else the first
  /// that is wide enough and not about a missing file.
  void find_header() {
    constexpr std::size_t searched_rows = 10;
    std::vector<CsvRow> top;
    CsvReader reader(text_, cut_.delimiter);
    CsvRow first;
    while (reader.next(first) && cut_row(first) < 0) {
      if (top.size() < searched_rows) top.push_back(first);
    }
    std::erase_if(top, [&](const CsvRow& row) {
      const std::string_view name = row.cell(cut_.name);
      return row.cells.size() < std::max<std::size_t>(first.cells.size(), 2) || is_number(name) ||
             has_image_name(name) || (cut_.delimiter == ' ' && !heads_names(name));
    });
    auto header = std::ranges::find_if(top, [&](const CsvRow& row) {
      return heads_names(row.cell(cut_.name)) || std::ranges::any_of(row.cells, heads_labels);
    });
    if (header == top.end()) header = top.begin();
    if (header == top.end()) return;
    header_line_ = header->line;
    header_width_ = header->cells.size();
    header_name_ = header->cell(cut_.name);
    for (std::string_view cell : header->cells) {
      if (cell.size() > 1 && cell.starts_with('#')) cell = trimmed(cell.substr(1));
      columns_.push_back({.heading = text_of_cell(cell)});
    }
  }

  /// Passes over titles, comments and headers. The image is -1 if the row's is not there.
  void for_each_row(const std::function<void(const CsvRow&, std::int64_t)>& visit) const {
    CsvReader reader(text_, cut_.delimiter);
    for (CsvRow row; reader.next(row);) {
      const std::int64_t image = cut_row(row);
      const bool is_data = row.line > header_line_ && !row.cells[0].starts_with('#') &&
                           row.cell(cut_.name) != header_name_;
      if (image >= 0 || is_data) visit(row, image);
    }
  }

  /// The split that the folders before a name speak of, the query's own before any other.
  SplitRole role_in_path(const CsvRow& row) const {
    SplitRole role = SplitRole::none;
    std::string_view path = row.cell(cut_.name);
    for (std::size_t end = 0; (end = path.find_first_of("/\\")) != std::string_view::npos;) {
      const NameMeaning folder(path.substr(0, end));
      if (folder.is_split() && role != query_.role) role = folder.role;
      path.remove_prefix(end + 1);
    }
    return role;
  }

  bool is_about_other_split(const CsvRow& row, SplitRole role, bool has_own_paths) const {
    if (query_.role == SplitRole::none) return false;
    const SplitRole in_path = role_in_path(row);
    if (in_path == query_.role || role == query_.role) return false;
    if (has_own_paths && in_path != SplitRole::none) return true;
    return std::ranges::count(query_.elsewhere, role) > 0 ||
           (query_.training != nullptr && query_.training->find(row.cell(cut_.name)) >= 0);
  }

  void describe_choice(LabelTable& table) const {
    const bool is_one_hot = choice_.labels.size() > 1;
    for (const std::size_t place : choice_.labels) {
      const std::string& heading = columns_[place].heading;
      if (!table.column.empty()) table.column += ',';
      table.column += heading;
      if (!is_one_hot) continue;
      // pandas puts the name of the column that it expands before each class.
      const std::size_t end = heading.find('_');
      const bool has_prefix = end != std::string::npos && heads_labels(heading.substr(0, end));
      table.one_hot.push_back(heading.empty() ? std::to_string(table.one_hot.size())
                                              : heading.substr(has_prefix ? end + 1 : 0));
    }
  }

  /// Empty if the row leaves it blank.
  std::string label_in(const CsvRow& row, const LabelTable& table) const {
    const auto is_blank = [&](std::size_t place) { return is_blank_label(row.cell(place)); };
    if (std::ranges::all_of(choice_.labels, is_blank)) return "";
    if (table.one_hot.empty()) return label_in_cell(row.cell(choice_.labels[0]));
    const auto is_hot = [&](std::size_t place) { return flag_in(row.cell(place)).value_or(true); };
    const auto hot = std::ranges::find_if(choice_.labels, is_hot);
    const auto count = std::ranges::count_if(choice_.labels, is_hot);
    if (count == 1 && flag_in(row.cell(*hot))) return table.one_hot[hot - choice_.labels.begin()];
    if (query_.may_lack_labels) return "";
    refuse(table.file,
           "line {} is not one-hot in the columns {}; give each image one class, or name one "
           "column with --label-column",
           row.line, some_of(table.one_hot));
  }

  std::string_view text_;
  LabelColumns cut_;
  const ImageIndex& index_;
  const LabelQuery& query_;
  std::int64_t header_line_ = 0;
  std::size_t header_width_ = 0;
  std::string_view header_name_;
  std::vector<TableColumn> columns_;
  ColumnChoice choice_;
};

}  // namespace

std::optional<std::int64_t> LabelLine::number() const {
  double value = -1;
  const char* start = label.data();
  const char* end = start + label.size();
  if (std::from_chars(start, end, value, std::chars_format::scientific).ptr == end && value >= 0 &&
      value < 1e9 && value == std::floor(value)) {
    return static_cast<std::int64_t>(value);
  }
  return whole_number(label);
}

std::int64_t LabelTable::count_labelled() const {
  return std::ranges::count_if(labels, [](const LabelLine& one) { return one.line > 0; });
}

void LabelTable::set(const ImageIndex& index, std::int64_t image, LabelLine label) {
  LabelLine& known = labels[image];
  if (known.line > 0 && known.label != label.label) {
    refuse(file, "{} is {} in line {} and {} in line {}; keep one of them", index.images()[image],
           excerpt(known.label), known.line, excerpt(label.label), label.line);
  }
  known = std::move(label);
}

LabelTable parse_label_file(std::string_view text, const fs::path& file, const ImageIndex& index,
                            const LabelQuery& query) {
  const auto cut = find_columns(text, index, ReadingRules::version_2);
  return cut ? LabelParser(text, *cut, index, query).parse(file) : LabelTable{.file = file};
}

}  // namespace millrace::detail::layouts
