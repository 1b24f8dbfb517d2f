#include <algorithm>
#include <map>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/folders/split_lists.hpp>
#include <millrace/datasets/formats/label_columns.hpp>
#include <millrace/datasets/formats/label_rows.hpp>
#include <millrace/datasets/io/mounted_tree.hpp>
#include <millrace/datasets/io/text_file.hpp>

namespace millrace::detail::layouts {
namespace {
namespace fs = std::filesystem;

/// `none` for a file about several splits, such as `train_test_split.txt`.
SplitRole role_of_list(const fs::path& file) {
  const NameMeaning meaning(table_stem(file.filename().native()));
  if (meaning.is_fragment && meaning.rest != "list") return SplitRole::none;
  // `train_val_list.txt` has all that is not for testing.
  const bool names_several =
      NameMeaning(meaning.rest).role != SplitRole::none &&
      (meaning.rest.find("test") != std::string::npos || meaning.rest.ends_with("split"));
  return names_several ? SplitRole::none : meaning.role;
}

bool is_named_as_list(const fs::path& file) {
  return role_of_list(file) != SplitRole::none ||
         lower_case(file.filename().native()).find("split") != std::string::npos;
}

bool is_text_list(std::string_view name) {
  return has_table_name(name) ||
         is_one_of(name.substr(table_stem(name).size(), 4), {".txt", ".lst"});
}

bool may_list_splits(std::string_view name) {
  if (has_table_name(name)) return may_hold_labels(name);
  return is_named_as_list(name) &&
         (is_text_list(name) || is_one_of(fs::path(name).extension().native(), {".json", ".mat"}));
}

/// CUB numbers its images in `images.txt`, and gives each number a 1 for training, or a 0.
std::string text_of_list(const fs::path& file, const TextDecoding& decoding) {
  std::string text = read_text_file(file, max_label_file_mebibytes, decoding);
  const fs::path numbered = file.parent_path() / "images.txt";
  if (file.filename() != "train_test_split.txt" || !tree::is_regular_file(numbered)) return text;
  std::map<std::string_view, std::string_view> flags;
  CsvRow row;
  for (CsvReader reader(text, ' '); reader.next(row);) flags[row.cell(0)] = row.cell(1);
  const std::string names = read_text_file(numbered, max_label_file_mebibytes, decoding);
  std::string joined = "file\tis_train\n";
  for (CsvReader reader(names, ' '); reader.next(row);) {
    if (row.cells.size() < 2) continue;
    const std::string_view path(row.cells[1].begin(), row.cells.back().end());
    joined += fmt::format("{}\t{}\n", path, flags[row.cells[0]]);
  }
  return joined;
}

struct SplitList {
  fs::path file;
  /// The split of each image that it names.
  std::map<std::int64_t, SplitRole> roles;
  /// Rows about images that are not there.
  std::int64_t unmatched_rows = 0;
};

/// With no `role` for all rows, a column must give theirs.
SplitList rows_of_list(std::string_view text, const LabelColumns& cut, SplitRole role,
                       const ImageIndex& index) {
  SplitList list;
  std::vector<TableColumn> columns;
  CsvRow row;
  for (CsvReader reader(text, cut.delimiter); reader.next(row);) {
    const std::int64_t image = entry_in(row, cut, index).image;
    const bool is_header = image < 0 && list.roles.empty() && heads_names(row.cell(cut.name));
    if (image >= 0) list.roles[image] = role;
    if (image < 0 && !is_header && !row.cells[0].starts_with('#')) ++list.unmatched_rows;
    if (role != SplitRole::none) continue;
    columns.resize(std::max(columns.size(), row.cells.size()));
    for (std::size_t i = 0; i < row.cells.size(); ++i) {
      if (is_header) columns[i].heading = row.cells[i];
      if (image >= 0 && i != cut.name) columns[i].add(row.cells[i]);
    }
  }
  if (role != SplitRole::none) return list;
  const auto splits = std::ranges::find_if(columns, is_split_column);
  if (splits == columns.end()) return {};
  for (CsvReader reader(text, cut.delimiter); reader.next(row);) {
    const std::int64_t image = entry_in(row, cut, index).image;
    const std::string_view cell = row.cell(splits - columns.begin());
    if (image >= 0 && !is_blank_label(cell)) list.roles[image] = splits->split_in(cell);
  }
  return list;
}

/// Throws InputError.
SplitList read_split_list(const fs::path& file, const ImageIndex& index,
                          const TextDecoding& decoding) {
  if (!is_text_list(file.filename().native())) return {};
  const std::string text = text_of_list(file, decoding);
  const SplitRole role = role_of_list(file);
  SplitList list = rows_of_list(text, {'\n', 0, 0}, role, index);
  if (const auto cut = find_columns(text, index, ReadingRules::version_2)) {
    SplitList table = rows_of_list(text, *cut, role, index);
    if (table.roles.size() >= list.roles.size()) list = std::move(table);
  }
  list.file = file;
  return list;
}

/// By the role in their names, with `none` for a table of all splits.
using ListsByRole = std::map<SplitRole, SplitList>;

/// Splits often number their files alike, so such a test list is about other images.
void drop_test_list_of_training_images(ListsByRole& lists) {
  if (!lists.contains(SplitRole::train) || !lists.contains(SplitRole::test)) return;
  const auto& tested = lists[SplitRole::test].roles;
  const auto shared = std::ranges::count_if(
      tested, [&](auto& one) { return lists[SplitRole::train].roles.contains(one.first); });
  if (2 * shared > std::ssize(tested)) lists.erase(SplitRole::test);
}

/// An image in two lists is held out, as those of `val.txt` are from `trainval.txt`. Empty unless
/// there are training images and others.
std::vector<SplitRole> roles_in_lists(const ListsByRole& lists, std::size_t images) {
  const bool lists_training = lists.contains(SplitRole::train) || lists.contains(SplitRole::none);
  std::vector<SplitRole> roles(images, lists_training ? SplitRole::none : SplitRole::train);
  for (const auto& [named, list] : lists) {
    for (const auto& [image, role] : list.roles) roles[image] = std::max(roles[image], role);
  }
  const bool divides =
      std::ranges::count(roles, SplitRole::train) > 0 && std::ranges::max(roles) > SplitRole::train;
  return divides ? roles : std::vector<SplitRole>();
}

}  // namespace

SplitLists::SplitLists(const FolderLayout& layout, const ImageDataOptions& options,
                       std::vector<fs::path> places)
    : layout_(layout), options_(options) {
  if (layout.has_splits_in_classes || layout.own_role != SplitRole::none) return;
  places.insert(places.end(), layout.places.begin(), layout.places.end());
  for (const fs::path& place : std::vector(places)) {
    for (const auto& [name, is_folder] : tree::entries(place)) {
      if (is_folder && name_has_word(name, {"split", "splits", "list", "lists", "imagesets", "meta",
                                            "labels"})) {
        places.push_back(place / name);
      }
    }
  }
  files_ = files_in(places, may_list_splits);
  std::erase_if(files_, [&](const fs::path& file) {
    const SplitRole role = role_of_list(file);
    // A split's own folder comes before any list.
    return (role == SplitRole::val && !layout.val.empty()) ||
           (role == SplitRole::test && !layout.test.empty()) ||
           (role == SplitRole::none && layout.divided) ||
           tree::equivalent(file, options.val_labels);
  });
  const auto may_hold_out = [](auto& file) { return role_of_list(file) != SplitRole::train; };
  if (layout.divided && std::ranges::none_of(files_, may_hold_out)) files_.clear();
  std::ranges::stable_sort(files_, {}, [](auto& file) { return file.stem().native().size(); });
}

std::vector<SplitRole> SplitLists::divide(const FileList& images,
                                          const std::vector<std::int32_t>& labels,
                                          LabelSearch& search, Ignored& ignored) const {
  if (files_.empty()) return {};
  const ImageIndex index(images.names(options_.decoding));
  ListsByRole lists;
  std::map<fs::path, std::string> unused;
  for (const fs::path& file : files_) {
    const SplitRole role = role_of_list(file);
    std::string& why = unused[file] = "the split comes from another list";
    if (lists.contains(role)) continue;
    why = "it cannot be matched to the images as a list of splits, so it holds none out";
    try {
      SplitList list = read_split_list(file, index, options_.decoding);
      std::erase_if(list.roles, [&](const auto& one) { return labels[one.first] < 0; });
      if (!list.roles.empty()) lists[role] = std::move(list);
    } catch (const InputError& error) {
      why = error.what();
    }
  }
  drop_test_list_of_training_images(lists);
  // Beside a training folder, a held-out list alone is about a folder that is missing.
  if (layout_.divided && !lists.contains(SplitRole::train)) lists.clear();
  std::vector<SplitRole> roles = roles_in_lists(lists, labels.size());
  if (roles.empty()) lists.clear();
  std::vector<std::string> used;
  for (const auto& [role, list] : lists) {
    used.push_back(list.file.string());
    unused.erase(list.file);
    search.use({.file = list.file, .unmatched_rows = list.unmatched_rows});
  }
  if (!used.empty()) notice("The splits come from " + some_of(used));
  for (const auto& [file, why] : unused) {
    if (!is_named_as_list(file) || search.has_used(file)) continue;
    search.use({.file = file});  // so that it is not listed twice
    ignored.add(file, 1, why);
  }
  return roles;
}

}  // namespace millrace::detail::layouts
