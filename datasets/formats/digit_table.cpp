#include <algorithm>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/header.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/csv/rows.hpp>
#include <millrace/datasets/formats/digit_set.hpp>
#include <millrace/datasets/io/text_file.hpp>

namespace millrace::detail {
namespace {

std::size_t widest_row(const CsvReader& reader) {
  std::size_t most = 0;
  for (const CsvRow& row : reader.sample()) most = std::max(most, row.cells.size());
  return most;
}

/// A comma may be a decimal mark, so it comes late, and a blank may stand in any name.
CsvReader rows_of_pixels(std::string_view text) {
  for (const char delimiter : std::string_view("\t;|,")) {
    if (const CsvReader reader(text, delimiter); widest_row(reader) >= 4) return reader;
  }
  return {text, ' '};
}

/// The runs of digits: 1 and 28 in `1x28`.
std::vector<std::int64_t> numbers_in_name(std::string_view name) {
  constexpr std::string_view digits = "0123456789";
  std::vector<std::int64_t> numbers;
  for (std::size_t at = name.find_first_of(digits); at != name.npos;) {
    const std::size_t end = name.find_first_not_of(digits, at);
    numbers.push_back(whole_number(name.substr(at, end - at)).value_or(0));
    at = name.find_first_of(digits, end);
  }
  return numbers;
}

/// Mostly names, or numbers that count the columns, as pandas writes them.
bool is_pixel_header(const CsvRow& row) {
  std::size_t names = 0;
  std::vector<double> numbers;
  for (const std::string_view cell : row.cells) {
    if (const auto number = parse_number(cell, '.')) {
      numbers.push_back(*number);
    } else if (!is_number(cell) && !is_missing(cell)) {
      ++names;
    }
  }
  const auto skips = [](double before, double after) { return after != before + 1; };
  return 2 * names > row.cells.size() ||
         (numbers.size() >= 4 && std::ranges::adjacent_find(numbers, skips) == numbers.end());
}

bool names_an_id(const std::string& name) {
  return name.empty() || name.ends_with("Id") || name_has_word(name, {"id", "index", "unnamed"});
}

class DigitTable {
 public:
  DigitTable(const std::filesystem::path& file, const MnistOptions& options)
      : file_(file),
        text_(read_text_file(file, 1024, options.decoding)),
        rows_(rows_of_pixels(text_)) {
    read_header();
    choose_columns(options.target);
  }

  DigitSet read() && {
    std::vector<float> values = read_values();
    const std::size_t width = columns_.size();
    const std::size_t count = values.size() / width;
    if (count == 0) refuse(file_, "has a header and no images; save it again");
    if (!square_side(width)) {
      const std::size_t label = has_label_first_ ? 0 : label_by_content(values);
      std::vector<float> labels;
      auto out = values.begin();
      for (auto row = values.begin(); row != values.end(); row += width) {
        labels.push_back(row[label]);
        const auto pixels = row + (label == 0 ? 1 : 0);
        out = out == pixels ? out + width - 1 : std::copy_n(pixels, width - 1, out);
      }
      values.erase(out, values.end());
      set_.labels = to_labels(labels, file_.string());
    }
    const int side = square_side(values.size() / count).value();
    set_.images = {.count = static_cast<std::int64_t>(count), .height = side, .width = side};
    set_pixels(set_.images, values, file_.string());
    return std::move(set_);
  }

 private:
  using Columns = std::vector<std::size_t>;

  void read_header() {
    const std::size_t widest = widest_row(rows_);
    std::int64_t titles = 0;
    CsvRow row;
    CsvReader ahead = rows_;
    while (ahead.next(row) && 2 * row.cells.size() < widest && !is_number(row.cells[0])) {
      rows_ = ahead;
      ++titles;
    }
    if (row.cells.empty()) refuse(file_, "holds no rows; save it again");
    if (titles > 0) set_.left_out.push_back({"lines above the table", titles, "they are titles"});
    // NumPy writes its header as a comment.
    row = as_header(std::move(row), rows_.delimiter());
    width_ = row.cells.size();
    if (!is_pixel_header(row)) return;
    rows_ = ahead;
    header_ = row.cells;
    names_.assign(header_.begin(), header_.end());
    if (names_[0].starts_with('#')) names_[0] = trimmed(header_[0].substr(1));
  }

  std::string title_of(std::size_t column) const {
    const bool has_name = !names_.empty() && !names_[column].empty();
    return "column " + (has_name ? excerpt(names_[column]) : std::to_string(column + 1));
  }

  std::size_t find_target(const std::string& target) const {
    for (std::size_t column = 0; column < names_.size(); ++column) {
      if (!whole_number(target) && same_letters(names_[column], target)) return column;
    }
    const std::int64_t position = whole_number(target).value_or(0);
    if (position < 1 || std::cmp_greater(position, width_)) {
      refuse(file_,
             "has no column {}; give --target a name from its header, or a position from 1 to {}",
             excerpt(target), width_);
    }
    return position - 1;
  }

  /// Among the columns that are not numbered as pixels are.
  std::optional<std::size_t> label_by_name(const Columns& words) const {
    Columns candidates = words;
    std::erase_if(candidates, [&](std::size_t column) {
      return !is_one_of(names_[column], {"label", "labels", "class", "target", "digit", "y"});
    });
    if (candidates.size() == 1) return candidates[0];
    if (words.size() == 1) return words[0];
    if (words.empty()) return std::nullopt;
    const auto quoted = [&](std::size_t column) { return excerpt(names_[column]); };
    refuse(file_, "any of the columns {} may hold the label; name it with --target",
           some_of(words, quoted));
  }

  void choose_columns(const std::string& target) {
    Columns ids;
    Columns words;
    for (std::size_t column = 0; column < width_; ++column) {
      if (!names_.empty() && names_an_id(names_[column])) {
        ids.push_back(column);
      } else {
        (names_.empty() || !numbers_in_name(names_[column]).empty() ? columns_ : words)
            .push_back(column);
      }
    }
    const bool is_unlabelled = words.empty() && square_side(columns_.size());
    std::optional<std::size_t> label;
    if (!is_unlabelled) label = target.empty() ? label_by_name(words) : find_target(target);

    for (const std::size_t column : ids) {
      if (column != label) set_.left_out.push_back({title_of(column), 1, "it names the rows"});
    }
    for (const std::size_t column : words) {
      if (column != label) set_.left_out.push_back({title_of(column), 1, "it is no pixel"});
    }
    if (label) std::erase(columns_, *label);
    if (!square_side(columns_.size()) && (label || !square_side(columns_.size() - 1))) {
      refuse(file_,
             "has {} columns, which are not a label and the pixels of a square image, such as 1 "
             "and 784; save each image as one such row",
             width_);
    }
    if (!names_.empty() && square_side(columns_.size())) sort_pixels();
    if (label) columns_.insert(columns_.begin(), *label);
    has_label_first_ = label.has_value();
  }

  /// A program may have put pixel10 before pixel2.
  void sort_pixels() {
    std::vector<std::vector<std::int64_t>> numbers;
    numbers.reserve(names_.size());
    for (const std::string& name : names_) numbers.push_back(numbers_in_name(name));
    std::ranges::stable_sort(columns_, {},
                             [&](std::size_t column) -> const auto& { return numbers[column]; });
  }

  float value_of(const CsvRow& row, std::size_t column) const {
    const std::string_view cell = row.cell(column);
    if (cell.size() == 1 && cell[0] == '0') return 0;
    std::optional<double> value = parse_number(cell, '.');
    if (!value || *value > 255) value = parse_number(cell, ',');
    if (!value || *value < 0 || *value > 255) {
      refuse(file_, "line {}, {}: {} is not a number from 0 to 255; correct it, or remove the row",
             row.line, title_of(column), excerpt(cell));
    }
    return static_cast<float>(*value);
  }

  /// [rows, `columns_`]
  std::vector<float> read_values() {
    std::vector<float> values;
    for (CsvRow row; rows_.next(row);) {
      const bool is_comment = row.cells[0].starts_with('#') && 2 * row.cells.size() < width_;
      if (is_comment || row.cells == header_) continue;
      if (row.cells.size() > width_ || (row.cells.size() < width_ && !row.padded)) {
        refuse(file_, "line {} has {} cells, and the first row {}; correct it, or remove the row",
               row.line, row.cells.size(), width_);
      }
      for (const std::size_t column : columns_) values.push_back(value_of(row, column));
    }
    return values;
  }

  /// Of the first and the last column, one is the label and the other a corner of the image, which
  /// is nearly always paper.
  std::size_t label_by_content(const std::vector<float>& values) const {
    const std::size_t width = columns_.size();
    const auto is_label = [&](std::size_t label, std::size_t corner) {
      std::size_t labelled = 0;
      std::size_t inked = 0;
      for (std::size_t row = 0; row < values.size(); row += width) {
        if (values[row + label] >= 100) return false;
        labelled += values[row + label] != 0 ? 1 : 0;
        inked += values[row + corner] != 0 && values[row + corner] != 255 ? 1 : 0;
      }
      return labelled > 4 * inked;
    };
    if (is_label(0, width - 1)) return 0;
    if (is_label(width - 1, 0)) return width - 1;
    refuse(file_,
           "the label may be its first column or its last; train with --target {} or --target {}, "
           "or add a header that calls it 'label'",
           columns_.front() + 1, columns_.back() + 1);
  }

  std::filesystem::path file_;
  std::string text_;
  CsvReader rows_;
  std::size_t width_ = 0;
  /// Both are empty if there is no header.
  std::vector<std::string_view> header_;
  std::vector<std::string> names_;
  /// Those that are read: the pixels and any label.
  Columns columns_;
  bool has_label_first_ = false;
  DigitSet set_;
};

}  // namespace

DigitSet read_digit_table(const std::filesystem::path& file, const MnistOptions& options) {
  return DigitTable(file, options).read();
}

}  // namespace millrace::detail
