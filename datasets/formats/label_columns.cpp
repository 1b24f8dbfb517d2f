#include <algorithm>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/formats/label_columns.hpp>
#include <millrace/datasets/formats/label_rows.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>

namespace millrace::detail::layouts {
namespace {
using Places = std::vector<std::size_t>;
using TableColumns = std::vector<TableColumn>;

bool has_any_word(const std::string& heading, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(name_words(heading),
                             [&](const std::string& word) { return is_one_of(word, words); });
}

bool heads_file_facts(const std::string& heading) {
  return heads_index(heading) || same_letters(heading, "id") ||
         is_one_of(heading, {"width", "height", "xmin", "ymin", "xmax", "ymax", "url", "path",
                             "filename", "license", "md5", "sha256", "note", "notes", "remark",
                             "remarks", "comment", "comments"});
}

/// As fastai's `is_valid`.
SplitRole split_flagged_by(const std::string& heading) {
  const NameMeaning meaning(heading);
  return meaning.rest == "is" ? meaning.role : SplitRole::none;
}

std::string headings_at(const TableColumns& columns, const Places& places) {
  return some_of(places, [&](std::size_t place) {
    const std::string& heading = columns[place].heading;
    return heading.empty() ? std::to_string(place + 1) : excerpt(heading);
  });
}

/// Empty unless each of them is there.
Places places_named(const TableColumns& columns, const Places& others, std::string_view names) {
  const auto place_of = [&](std::string_view name) {
    const auto found = std::ranges::find_if(others, [&](std::size_t place) {
      return same_letters(columns[place].heading, composed(name));
    });
    return found != others.end()
               ? found
               : std::ranges::find(others,
                                   static_cast<std::size_t>(whole_number(name).value_or(0) - 1));
  };
  if (const auto whole = place_of(names); whole != others.end()) return {*whole};
  CsvRow row;
  CsvReader(names, ',').next(row);
  Places places;
  for (const std::string_view name : row.cells) {
    const auto found = place_of(name);
    if (found == others.end()) return {};
    places.push_back(*found);
  }
  return places;
}

Places candidates_among(const TableColumns& columns, Places places) {
  const bool has_header =
      std::ranges::any_of(columns, [](const auto& column) { return !column.heading.empty(); });
  std::erase_if(places, [&](std::size_t place) {
    const TableColumn& column = columns[place];
    if (column.values == 0 || column.has_only_files) return true;
    if (!column.heading.empty())
      return heads_file_facts(column.heading) && (place == 0 || !column.has_only_flags);
    return place == 0 && (has_header || (columns.size() > 2 && column.counts));
  });
  // Tiny ImageNet's lines go on with the four numbers of a box.
  const auto is_numeric = [&](std::size_t place) { return columns[place].has_only_numbers; };
  if (!has_header && places.size() == 5 && !is_numeric(places[0]) &&
      std::all_of(places.begin() + 1, places.end(), is_numeric)) {
    places.resize(1);
  }
  return places;
}

}  // namespace

bool may_head_labels(const std::string& heading) {
  return heads_labels(heading) ||
         has_any_word(heading, {"label", "labels", "class", "category", "target", "species",
                                "breed", "diagnosis", "dx", "type", "variety"});
}

bool is_blank_label(std::string_view cell) {
  return cell.empty() || cell == "NA" || is_one_of(cell, {"?", "nan", "n/a", "#n/a", "null"});
}

std::optional<bool> flag_in(std::string_view cell) {
  if (is_one_of(cell, {"true", "false"})) return same_letters(cell, "true");
  const auto number = cell.empty() ? 0 : LabelLine{std::string(cell)}.number().value_or(2);
  return number < 2 ? std::optional(number == 1) : std::nullopt;
}

void TableColumn::add(std::string_view cell) {
  if (is_blank_label(cell)) return;
  ++values;
  has_only_numbers = has_only_numbers && is_number(cell);
  has_only_flags = has_only_flags && flag_in(cell).has_value();
  has_only_splits = has_only_splits && NameMeaning(cell).is_split();
  has_only_files = has_only_files && has_image_name(cell);
  if (!counts) return;
  const std::int64_t number = whole_number(cell).value_or(-1);
  counts = number > last_number;
  last_number = number;
}

SplitRole TableColumn::split_in(std::string_view cell) const {
  if (has_only_splits) return NameMeaning(cell).role;
  const SplitRole flagged = split_flagged_by(heading);
  if (flag_in(cell).value_or(false)) return flagged;
  return flagged == SplitRole::train ? SplitRole::test : SplitRole::train;
}

bool is_split_column(const TableColumn& column) {
  if (column.values == 0 || heads_labels(column.heading)) return false;
  return column.has_only_splits ||
         (column.has_only_flags && split_flagged_by(column.heading) != SplitRole::none);
}

ColumnChoice choose_label_columns(const TableColumns& columns, std::size_t name,
                                  const LabelQuery& query, const std::filesystem::path& file) {
  Places others;
  for (std::size_t place = 0; place < columns.size(); ++place) {
    if (place != name) others.push_back(place);
  }
  ColumnChoice choice;
  if (!query.column.empty()) choice.labels = places_named(columns, others, query.column);
  for (const std::size_t place : others) {
    const bool is_label = others.size() == 1 || choice.labels == Places{place};
    if (!is_label && is_split_column(columns[place])) choice.split = place;
  }
  if (!choice.labels.empty()) return choice;
  if (!query.column.empty() && query.needs_column) {
    refuse(file, "has no column {}; give --label-column one of {}", excerpt(query.column),
           headings_at(columns, others));
  }
  if (choice.split) std::erase(others, *choice.split);

  const Places candidates = candidates_among(columns, others);
  Places headed = candidates;
  std::erase_if(headed, [&](auto place) { return !may_head_labels(columns[place].heading); });
  const auto is_flag = [&](std::size_t place) { return columns[place].has_only_flags; };
  const auto is_usual = [&](std::size_t place) { return heads_labels(columns[place].heading); };
  const bool are_flags = std::ranges::all_of(candidates, is_flag);
  const bool is_evident = headed.size() == 1 && is_usual(headed[0]);
  // The training table's column is not here, and nothing else says that these are labels.
  if (query.may_lack_labels && !query.column.empty() && !is_evident) return choice;
  if (is_evident) {
    choice.labels = headed;
  } else if (candidates.size() <= 1 || (are_flags && std::ranges::none_of(candidates, is_usual))) {
    choice.labels = candidates;
  } else if (!query.may_lack_labels || !headed.empty()) {
    refuse(file, "has several columns that may be the labels ({}); name one with --label-column{}",
           headings_at(columns, candidates),
           std::ranges::count_if(candidates, is_flag) > 1
               ? ", or the one-hot ones with commas between"
               : "");
  }
  return choice;
}

}  // namespace millrace::detail::layouts
