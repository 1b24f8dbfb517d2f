#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <utility>

#include <millrace/datasets/folders/annotations.hpp>
#include <millrace/datasets/folders/folder_layout.hpp>
#include <millrace/datasets/folders/imagenet_layout.hpp>
#include <millrace/datasets/folders/splits.hpp>
#include <millrace/datasets/io/mounted_tree.hpp>

namespace millrace::detail::layouts {
namespace {
namespace fs = std::filesystem;

/// The first few subfolders stand for all, which may be thousands.
std::vector<Folder> first_subfolders(const Folder& folder) {
  constexpr std::size_t most = 8;
  std::vector<Folder> listed;
  for (std::size_t i = 0; i < std::min(folder.folders.size(), most); ++i) {
    set_annotations_aside(listed.emplace_back(list_folder(folder.path / folder.folders[i])),
                          nullptr);
  }
  return listed;
}

/// Whether a model or a class list names each subfolder, and not those within the first instead.
bool has_only_classes(const Folder& folder, const ClassMap* classes) {
  const auto all_are_classes = [&](const Folder& one) {
    return !one.folders.empty() &&
           std::ranges::all_of(one.folders, [&](auto& name) { return classes->contains(name); });
  };
  return classes != nullptr && all_are_classes(folder) &&
         !all_are_classes(list_folder(folder.path / folder.folders[0]));
}

/// The subfolder that `folder` only wraps; else empty.
std::string wrapped_in(const Folder& folder) {
  // A few images may come with a read-me.
  constexpr std::size_t most_loose_images = 8;
  const std::vector<std::string> holders = subfolders_with_images(folder, 2);
  if (holders.size() != 1 || folder.images.size() > most_loose_images) return "";
  const std::string& name = holders[0];
  const NameMeaning meaning(name);
  if (name == folder.path.filename()) return name;
  if (meaning.is_split()) return "";
  if (meaning.is_image_store()) return name;
  const Folder inner = list_folder(folder.path / name);
  const auto is_split = [](const std::string& one) { return NameMeaning(one).is_split(); };
  const auto is_store = [](const std::string& one) { return NameMeaning(one).is_image_store(); };
  if (inner.folders.size() <= inner.images.size()) return "";
  if (std::ranges::any_of(inner.folders, is_split) || std::ranges::any_of(inner.folders, is_store))
    return name;
  // Beside an empty class, it is the one class that has images.
  const auto is_empty = [&](const auto& one) { return tree::is_empty(folder.path / one); };
  return std::ranges::any_of(folder.folders, is_empty) ? "" : name;
}

/// The splits that each subfolder is divided into, if they all are and hold images there.
std::set<SplitRole> splits_in_classes(const Folder& folder) {
  std::set<SplitRole> roles;
  for (const Folder& one : first_subfolders(folder)) {
    if (!one.images.empty()) return {};
    for (const auto& name : one.folders) {
      const NameMeaning meaning(name);
      if (!meaning.is_split() || holds_class_folders(one.path / name)) return {};
      roles.insert(meaning.role);
    }
  }
  return roles.size() > 1 && roles.contains(SplitRole::train) ? roles : std::set<SplitRole>();
}

/// The training folder that belongs to the split `folder`; else empty.
fs::path training_beside(const fs::path& folder, const NameMeaning& meaning) {
  fs::path found;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder.parent_path(), error)) {
    const NameMeaning beside(entry.path().filename().string());
    if (beside.role == SplitRole::train && entry.is_directory(error) &&
        (beside.rest == meaning.rest || (beside.is_split() && meaning.is_split()))) {
      found = std::max(found, entry.path());
    }
  }
  return found;
}

/// The user may name a split, a folder of images or Kaggle's inner folder, while the lists lie
/// above.
void look_above(FolderLayout& layout) {
  fs::path folder = absolute_folder(layout.root);
  if (const NameMeaning store(folder.filename().string());
      store.is_image_store() && store.role == SplitRole::none && !layout.divided) {
    layout.places.push_back(folder = folder.parent_path());
  }
  const NameMeaning meaning(folder.filename().string());
  if (meaning.role == SplitRole::none || layout.divided) return;
  const fs::path training = training_beside(folder, meaning);
  // A name such as `my test photos` says nothing by itself.
  if (!meaning.is_split() && training.empty()) return;
  layout.own_role = meaning.role;
  if (meaning.role != SplitRole::train) layout.train_beside = training;
  layout.places.push_back(folder.parent_path());
  add_kaggle_place(folder.parent_path(), layout.places);
}

}  // namespace

fs::path FolderLayout::find_file(std::initializer_list<std::string_view> names) const {
  for (const auto& place : places) {
    for (const auto name : names) {
      if (tree::is_regular_file(place / name)) return place / name;
    }
  }
  return {};
}

Folder look_through_wrappers(Folder folder, const ClassMap* classes,
                             std::vector<fs::path>& places) {
  for (std::size_t depth = 0;; ++depth) {
    places.insert(places.begin(), folder.path);
    fs::path way = way_to_kaggle_splits(folder.path);
    if (way.empty()) {
      std::ranges::move(set_annotations_aside(folder, classes), std::back_inserter(places));
      if (has_only_classes(folder, classes) || depth == max_wrappers) return folder;
      way = wrapped_in(folder);
      if (way.empty()) return folder;
      for (const auto& name : folder.folders) {
        if (name != way) folder.ignored.add_folder(folder.path / name, "it holds no images");
      }
    }
    folder.ignored.add_loose_images(folder.path, folder.images);
    Folder inner = list_folder(folder.path / way);
    inner.ignored.add(folder.ignored);
    folder = std::move(inner);
  }
}

FolderLayout find_layout(const Folder& top, const ImageDataOptions& options) {
  const std::optional<ClassMap> given = ClassMap::given_by(options, top.folders);
  const ClassMap* classes = given ? &*given : nullptr;
  FolderLayout layout{.root = top.path};
  const Folder folder = look_through_wrappers(top, classes, layout.places);
  const bool has_table =
      !options.labels.empty() || std::ranges::any_of(folder.others, [](auto& name) {
        return may_hold_labels(name) && NameMeaning(table_stem(name)).is_generic;
      });
  const bool is_lone_split = has_table && folder.folders.size() == 1;
  if (is_lone_split || !has_only_classes(folder, classes)) {
    find_splits(folder, has_table, classes, layout);
  }
  if (layout.divided) {
    layout.ignored.add(folder.ignored);
  } else if (const auto roles = splits_in_classes(folder); !roles.empty()) {
    layout.divided = layout.has_splits_in_classes = true;
    layout.train = folder.path;
    if (roles.contains(SplitRole::val)) layout.val = folder.path;
    if (roles.contains(SplitRole::test)) layout.test = folder.path;
    layout.ignored.add(folder.ignored);
  } else {
    layout.train = top.path;
  }
  add_kaggle_place(absolute_folder(folder.path), layout.places);
  look_above(layout);
  return layout;
}

}  // namespace millrace::detail::layouts
