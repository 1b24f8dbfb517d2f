#include <algorithm>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/formats/label_rows.hpp>

namespace millrace::detail::layouts {
namespace {
namespace fs = std::filesystem;
constexpr auto npos = std::string_view::npos;

/// So many cells at the start of a row are always searched for a file's name.
constexpr std::size_t searched_cells = 8;

/// The text from one cell of a row to another.
std::string_view cells_from(const CsvRow& row, std::size_t first, std::size_t last) {
  const char* start = row.cells[first].data();
  return {start, row.cells[last].data() + row.cells[last].size()};
}

std::vector<LabelColumns> columns_of_version_1(std::string_view text, char delimiter,
                                               const ImageIndex& index) {
  constexpr std::size_t header_rows = 10;
  const auto top = CsvReader(text, delimiter).sample();
  std::size_t width = 0;
  const CsvRow* header = nullptr;
  for (std::size_t i = top.size(); i-- > 0;) {
    const auto& cells = top[i].cells;
    width = std::max(width, cells.size());
    const bool may_head = i < header_rows && cells.size() > 1 && delimiter != ' ';
    const auto names_an_image = [&](std::string_view cell) { return index.find(cell) >= 0; };
    if (may_head && std::ranges::any_of(cells, heads_labels) &&
        std::ranges::none_of(cells, names_an_image)) {
      header = &top[i];
    }
  }
  std::vector<LabelColumns> ways;
  for (std::size_t name = 0; width > 1 && name < std::min(width, searched_cells); ++name) {
    std::size_t label = name + 1 < width ? name + 1 : name - 1;
    if (header != nullptr) {
      label = std::ranges::find_if(header->cells, heads_labels) - header->cells.begin();
    }
    if (label != name) ways.push_back({delimiter, name, label});
  }
  // A column with no heading is a data frame's index, whose numbers may look like names.
  if (header != nullptr && header->cells[0].empty() && !ways.empty()) {
    std::rotate(ways.begin(), ways.begin() + 1, ways.end());
  }
  return ways;
}

/// The columns that may name the images if this is the delimiter, the likelier first.
std::vector<LabelColumns> columns_to_try(std::string_view text, char delimiter,
                                         const ImageIndex& index) {
  struct Signs {
    bool has_files = false, has_images = false, heads_names = false, heads_index = false;
  };
  std::vector<Signs> columns;
  bool is_parted = false;
  for (const CsvRow& row : CsvReader(text, delimiter).sample()) {
    is_parted = is_parted || row.cells.size() > 1;
    columns.resize(std::max(columns.size(), row.cells.size()));
    const bool is_header = std::ranges::any_of(row.cells, heads_names);
    for (std::size_t i = 0; i < row.cells.size(); ++i) {
      const std::string_view cell = row.cells[i];
      columns[i].has_files |= has_image_name(cell) && cell.find("://") == npos;
      columns[i].has_images |= index.find(cell) >= 0;
      columns[i].heads_names |= heads_names(cell);
      columns[i].heads_index |= is_header && heads_index(cell);
    }
  }
  // A row's number or a label may look like a file's name without its extension.
  const bool has_files = std::ranges::any_of(columns, &Signs::has_files);
  std::vector<LabelColumns> ways;
  for (std::size_t name = 0; is_parted && name < columns.size(); ++name) {
    const Signs& signs = columns[name];
    const bool may_name = has_files
                              ? signs.has_files
                              : !signs.heads_index && (name < searched_cells || signs.has_images);
    // With blanks between cells, a name may take up several.
    if (may_name || (delimiter == ' ' && name == 0)) ways.push_back({delimiter, name, name});
  }
  std::ranges::stable_partition(ways,
                                [&](const auto& way) { return columns[way.name].heads_names; });
  ways.resize(std::min(ways.size(), searched_cells));
  return ways;
}

std::ptrdiff_t count_labelled(std::string_view text, const LabelColumns& columns,
                              const ImageIndex& index, ReadingRules rules) {
  std::vector<bool> labelled(index.images().size());
  std::ptrdiff_t numbers = 0;
  CsvReader reader(text, columns.delimiter);
  for (CsvRow row; reader.next(row);) {
    const auto [image, label] = entry_in(row, columns, index);
    if (image < 0 || label.empty()) continue;
    if (rules != ReadingRules::version_1 && row.cells.size() < 2 && !row.padded) continue;
    labelled[image] = true;
    numbers += whole_number(row.cell(columns.name)) ? 1 : 0;
  }
  const auto count = std::count(labelled.begin(), labelled.end(), true);
  // A few numbers that come again and again are labels, even if files have them for names.
  const bool are_labels =
      rules != ReadingRules::version_1 && columns.name > 0 && numbers > 2 * count;
  return are_labels ? 0 : count;
}

}  // namespace

bool heads_labels(std::string_view cell) {
  return is_one_of(cell, {"label", "labels", "class", "class_name", "classname", "category",
                          "target", "synset", "wnid", "PredictionString"});
}

bool heads_names(std::string_view cell) {
  const std::vector<std::string> words = name_words(cell);
  return !words.empty() && std::ranges::all_of(words, [](const std::string& word) {
    return is_one_of(word, {"id", "image", "images", "img", "file", "files", "name", "filename",
                            "fname", "path", "filepath", "imageid", "imagename", "photo"});
  });
}

bool heads_index(std::string_view cell) {
  return cell.empty() || cell.starts_with("Unnamed: ") ||
         is_one_of(cell, {"index", "idx", "row", "no", "nr", "#"});
}

std::string_view without_boxes(std::string_view label) {
  CsvRow words;
  CsvReader(label, ' ').next(words);
  const bool boxed = words.cells.size() >= 5 &&
                     std::all_of(words.cells.begin() + 1, words.cells.begin() + 5, is_number);
  return boxed ? words.cells[0] : label;
}

LabelEntry entry_in(const CsvRow& row, const LabelColumns& columns, const ImageIndex& index) {
  if (row.cells[0].starts_with('#') && index.find(row.cells[0]) < 0) return {};
  if (columns.delimiter != ' ' || columns.name > 0) {
    return {index.find(row.cell(columns.name)), row.cell(columns.label)};
  }
  // Both a name and a label may hold blanks. The longest name wins.
  const std::size_t count = row.cells.size();
  for (std::size_t words = std::clamp<std::size_t>(count - 1, 1, searched_cells); words > 0;
       --words) {
    const std::string_view name = cells_from(row, 0, words - 1);
    // What follows the extension is no part of a name.
    if (words > 1 && name.find(' ', name.rfind('.')) != npos) continue;
    if (const auto image = index.find(name); image >= 0) {
      return {image, words < count ? cells_from(row, words, count - 1) : ""};
    }
  }
  return {};
}

std::optional<LabelColumns> find_columns(std::string_view text, const ImageIndex& index,
                                         ReadingRules rules) {
  const auto ways = rules == ReadingRules::version_1 ? columns_of_version_1 : columns_to_try;
  std::optional<LabelColumns> best;
  std::ptrdiff_t most = 0;
  for (const char delimiter : {'\t', ';', '|', ',', ' '}) {
    for (const LabelColumns& columns : ways(text, delimiter, index)) {
      if (const auto count = count_labelled(text, columns, index, rules); count > most) {
        best = columns;
        most = count;
      }
      if (most == std::ssize(index.images())) return best;
    }
  }
  return best;
}

LabelTable labels_in_order(std::string_view text, const fs::path& file, const ImageIndex& index) {
  const std::vector<std::string>& images = index.images();
  std::vector<LabelLine> labels;
  bool only_labels = true;
  bool only_numbers = true;
  CsvReader reader(text, ' ');
  for (CsvRow row; only_labels && reader.next(row);) {
    const std::string_view cell = row.cells[0];
    only_numbers = only_numbers && is_number(cell);
    only_labels = row.cells.size() == 1 && cell.find_first_of(",;|") == npos &&
                  (only_numbers || index.find(cell) < 0);
    labels.push_back({std::string(cell), row.line});
  }
  if (only_labels && only_numbers && !labels.empty()) {
    refuse(file,
           "has numbers but no file names, and ImageNet's development kit numbers the classes "
           "in an order of its own; use LOC_val_solution.csv, or lines of a file's name and "
           "its class");
  }
  if (!only_labels || labels.size() != images.size()) {
    refuse(file,
           "has a label for none of the {} images, such as {}; write lines of a file's name and "
           "its class",
           images.size(), images.at(0));
  }
  notice(file.string() + " names no files, so its lines follow the images in sorted order");
  return {.file = file, .labels = std::move(labels)};
}

}  // namespace millrace::detail::layouts
