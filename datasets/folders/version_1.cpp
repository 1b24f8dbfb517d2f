#include <algorithm>
#include <string>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/folders/class_folders.hpp>
#include <millrace/datasets/folders/imagenet_layout.hpp>
#include <millrace/datasets/folders/version_1.hpp>
#include <millrace/datasets/formats/label_rows.hpp>
#include <millrace/datasets/io/text_file.hpp>

namespace millrace::detail::layouts::version_1 {
namespace {
namespace fs = std::filesystem;

constexpr ReadingRules rules = ReadingRules::version_1;

/// The earliest of `wanted` that is among `names`, as it is spelled there; else empty.
std::string first_of(const std::vector<std::string>& names,
                     std::initializer_list<std::string_view> wanted) {
  for (const auto one : wanted) {
    const auto found =
        std::ranges::find_if(names, [&](const auto& name) { return same_letters(name, one); });
    if (found != names.end()) return *found;
  }
  return "";
}

std::string train_in(const std::vector<std::string>& names) {
  return first_of(names, {"train", "training"});
}

std::string val_in(const std::vector<std::string>& names) {
  return first_of(names, {"val", "valid", "validation", "test", "testing"});
}

bool names_a_part(const std::string& name) {
  return !train_in({name}).empty() || !val_in({name}).empty();
}

/// Such as "seg_train" or "test_set", if it holds class folders; else empty.
std::string part_with_word(const Folder& folder, std::initializer_list<std::string_view> words) {
  constexpr std::size_t most_parts = 4;
  if (folder.folders.size() > most_parts) return "";
  for (const std::string& name : folder.folders) {
    if (!name_has_word(name, words)) continue;
    const Folder part = list_folder(folder.path / name, rules);
    if (part.folders.size() > part.images.size()) return name;
  }
  return "";
}

/// "train" and "test" may also be classes among others: then they hold the images themselves.
bool is_divided(const Folder& folder) {
  const std::string train = train_in(folder.folders);
  const std::string val = val_in(folder.folders);
  if (train.empty() && val.empty()) return false;
  if (std::ranges::all_of(folder.folders, names_a_part)) return true;
  if (is_one_of(val, {"val", "validation"})) return true;
  const Folder part = list_folder(folder.path / (train.empty() ? val : train), rules);
  return part.folders.size() > part.images.size();
}

/// The way down to the data if `folder` only wraps it, as an unpacked archive does; else empty.
fs::path way_down(const Folder& folder, const ImageDataOptions& options) {
  if (fs::path way = way_to_kaggle_splits(folder.path); !way.empty()) return way;
  if (folder.folders.size() != 1 || !folder.images.empty()) return {};
  const std::string& name = folder.folders[0];
  if (names_a_part(name) || std::ranges::count(options.classes, name, &ImageClass::name) > 0)
    return {};
  const Folder inner = list_folder(folder.path / name, rules);
  return inner.folders.size() > inner.images.size() ? name : "";
}

/// Unpacking `train.zip` often gives `train/train`.
fs::path part_at(const fs::path& path, bool wanted, Ignored& ignored) {
  std::error_code error;
  if (!fs::is_directory(path / path.filename(), error)) return path;
  const Folder folder = list_folder(path, rules);
  if (folder.folders.size() != 1 || folder.folders[0] != path.filename()) return path;
  if (wanted) ignored.add(folder.ignored);
  return path / path.filename();
}

fs::path find_label_file(FolderLayout layout, const fs::path& folder) {
  layout.places.insert(layout.places.begin(), folder);
  const std::string part = folder.filename().string();
  fs::path file = layout.find_file({part + ".txt", part + ".csv", part + "_labels.txt",
                                    part + "_labels.csv", part + "_annotations.txt"});
  if (file.empty() && !lower_case(part).starts_with("test")) {
    file = layout.find_file({"LOC_val_solution.csv", "val.txt", "val_map.txt",
                             "imagenet_2012_validation_synset_labels.txt"});
  }
  return file.empty() ? layout.find_file({"labels.csv"}) : file;
}

LabelTable find_labels(const FolderLayout& layout, const fs::path& folder, const ImageIndex& index,
                       const ImageDataOptions& options) {
  const bool is_named = !options.val_labels.empty();
  LabelTable table{.file = is_named ? options.val_labels : find_label_file(layout, folder)};
  if (table.file.empty()) return table;
  const std::string text = read_text_file(table.file, max_label_file_mebibytes, options.decoding);
  const auto columns = find_columns(text, index, rules);
  if (!columns) return labels_in_order(text, table.file, index);
  table.labels.resize(index.images().size());
  CsvReader reader(text, columns->delimiter);
  for (CsvRow row; reader.next(row);) {
    const auto [image, label] = entry_in(row, *columns, index);
    if (image >= 0 && !label.empty()) {
      table.set(index, image, {std::string(without_boxes(label)), row.line});
    }
  }
  return table;
}

/// Tiny ImageNet keeps the images of a flat folder in a subfolder.
Files read_maybe_flat(const FolderLayout& layout, const fs::path& path, FolderLabeller& labeller) {
  const Folder folder = list_folder(path, rules);
  const ClassMap* classes = labeller.classes();
  if (folder.folders.size() != 1 || !same_letters(folder.folders[0], "images") ||
      (classes != nullptr && classes->contains(folder.folders[0]))) {
    const SplitRole role = layout.divided ? SplitRole::val : SplitRole::train;
    if (Files files = labeller.label_by_folders(folder, role)) return files;
  }
  FileList files(path, rules);
  files.add_tree("", labeller.ignored());
  if (files.size() == 0) {
    if (!layout.divided || !labeller.options().wants_train) labeller.refuse_empty(folder);
    return nullptr;
  }
  std::vector<std::string> names(files.size());
  for (std::int64_t i = 0; i < files.size(); ++i) names[i] = files.relative_path(i);
  const ImageIndex index(std::move(names));
  const LabelTable table = find_labels(layout, path, index, labeller.options());
  if (table.labels.empty()) refuse_unlabelled(path, files.size(), SplitRole::val);
  require_all_labels(table, index);
  return files.with_labels(labeller.label_by_table(table));
}

}  // namespace

FolderLayout find_layout(Folder top, const ImageDataOptions& options) {
  FolderLayout layout{.root = top.path, .places = {top.path}};
  for (fs::path way;
       layout.places.size() <= max_wrappers && !(way = way_down(top, options)).empty();) {
    layout.ignored.add(top.ignored);
    top = list_folder(top.path / way, rules);
    layout.places.insert(layout.places.begin(), top.path);
  }
  fs::path above = absolute_folder(top.path);
  if (names_a_part(above.filename().string())) layout.places.push_back(above = above.parent_path());
  add_kaggle_place(above, layout.places);
  layout.divided = is_divided(top);
  std::string train = train_in(top.folders);
  std::string val = options.prefers_test ? first_of(top.folders, {"test", "testing"}) : "";
  if (val.empty()) val = val_in(top.folders);
  if (!layout.divided) {
    train = part_with_word(top, {"train", "training"});
    val = part_with_word(top, {"val", "valid", "validation"});
    if (val.empty()) val = part_with_word(top, {"test", "testing"});
    layout.divided = !train.empty() && !val.empty() && train != val;
  }
  if (!layout.divided) {
    layout.train = top.path;
    return layout;
  }
  layout.ignored.add(top.ignored);
  if (!train.empty()) layout.train = part_at(top.path / train, options.wants_train, layout.ignored);
  if (!val.empty()) {
    layout.val = options.wants_val ? part_at(top.path / val, true, layout.ignored) : top.path / val;
  }
  for (const auto& name : top.folders) {
    if (name != train && name != val) layout.ignored.add_folder(top.path / name, "it is not used");
  }
  return layout;
}

ImageData open_folders(const FolderLayout& layout, const ImageDataOptions& options) {
  FolderLabeller labeller(layout, options);
  Files train;
  Files val;
  if (!layout.divided) {
    train = read_maybe_flat(layout, layout.train, labeller);
  } else if (!layout.train.empty() && (options.wants_train || options.classes.empty())) {
    const Folder folder = list_folder(layout.train, rules);
    if (!folder.folders.empty()) labeller.choose_classes(folder, folder.folders);
    if (options.wants_train) train = labeller.label_by_folders(folder, SplitRole::train);
    if (options.wants_train && !train) labeller.refuse_empty(folder);
  }
  if (!layout.val.empty() && options.wants_val) val = read_maybe_flat(layout, layout.val, labeller);
  return labeller.finish(train, val, nullptr);
}

}  // namespace millrace::detail::layouts::version_1
