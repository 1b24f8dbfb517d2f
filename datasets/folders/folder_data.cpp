#include <algorithm>
#include <map>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/folders/class_folders.hpp>
#include <millrace/datasets/folders/folder_layout.hpp>
#include <millrace/datasets/folders/imagenet_layout.hpp>
#include <millrace/datasets/folders/label_search.hpp>
#include <millrace/datasets/folders/split_lists.hpp>
#include <millrace/datasets/folders/table_classes.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>

namespace millrace::detail::layouts {
namespace {
namespace fs = std::filesystem;

/// The folder of one split, inside its wrappers.
struct SplitContents {
  Folder folder;
  std::vector<fs::path> places;
  /// Subfolders with images, counted up to 2.
  std::size_t holders = 0;
  /// Whether a subfolder has the name of a class that is known already.
  bool has_known_class = false;

  bool is_empty() const { return holders == 0 && folder.images.empty(); }
  bool is_flat() const {
    return holders == 0 || (!has_known_class && are_portions(folder.folders));
  }
};

class SplitReader {
 public:
  SplitReader(const FolderLayout& layout, const ImageDataOptions& options)
      : layout_(layout), labeller_(layout, options), search_(layout, options_) {}

  ImageData read() {
    using enum SplitRole;
    if (!layout_.train.empty()) read_training();
    if (options_.wants_val) {
      if (!layout_.val.empty()) read_held_out(layout_.val, val);
      if (!layout_.test.empty()) read_held_out(layout_.test, test);
    }
    const bool is_divided = layout_.divided || parts_[val] || parts_[test];
    if (is_divided && !options_.wants_train) parts_[train] = nullptr;
    if (!options_.wants_val) parts_[val] = parts_[test] = nullptr;
    if (!options_.label_column.empty() && options_.classes.empty() && !search_.has_used_any()) {
      refuse(layout_.root, "has no table of labels for --label-column; name one with --labels");
    }
    if (!options_.val_labels.empty() && options_.wants_val && !has_used_val_labels_) {
      notice(options_.val_labels.string() + " is not used: there is no flat validation folder");
    }
    places_.insert(places_.end(), layout_.places.begin(), layout_.places.end());
    std::erase_if(places_, [&](const fs::path& place) {
      return !lies_within(absolute_folder(place), absolute_folder(layout_.root));
    });
    search_.add_unused(places_, labeller_.ignored());
    return labeller_.finish(parts_[train], parts_[val], parts_[test]);
  }

 private:
  SplitContents contents_of(const fs::path& path) {
    SplitContents split{.folder = list_folder(path)};
    const ClassMap* classes = labeller_.classes();
    const std::optional<ClassMap> given =
        classes == nullptr ? ClassMap::given_by(options_, split.folder.folders) : std::nullopt;
    if (given) classes = &*given;
    split.folder = look_through_wrappers(std::move(split.folder), classes, split.places);
    split.holders = subfolders_with_images(split.folder, 2).size();
    split.has_known_class =
        classes != nullptr && std::ranges::any_of(split.folder.folders, [&](const auto& name) {
          return classes->contains(name_as_text(name, path, options_.decoding));
        });
    places_.insert(places_.end(), split.places.begin(), split.places.end());
    return split;
  }

  /// All images of a split, with no labels. What is passed over joins `ignored`.
  static FileList images_of(const Folder& folder, Ignored& ignored) {
    FileList files(folder.path);
    ignored.add(folder.ignored);
    for (const auto& name : folder.others) {
      if (!may_hold_labels(name) && !has_table_name(name)) {
        ignored.add(Ignored::Cause::not_an_image, folder.path / name);
      }
    }
    files.add_files("", folder.images);
    for (const auto& name : folder.folders) files.add_tree(name, ignored);
    return files;
  }

  LabelTable find_labels(FlatFolder folder, const fs::path& training) {
    if (!training.empty() && search_.may_share_table(folder)) {
      if (!training_index_)
        training_index_.emplace(images_below(training).names(options_.decoding));
      folder.training = &*training_index_;
    }
    return search_.find(folder);
  }

  /// Each image's class, or -1.
  std::vector<std::int32_t> use(const LabelTable& table, const fs::path& folder) {
    std::vector<std::int32_t> labels = labeller_.label_by_table(table);
    search_.use(table);
    has_used_val_labels_ = has_used_val_labels_ || table.file == options_.val_labels;
    const std::string column = table.column.empty() ? "" : ", under " + excerpt(table.column);
    notice(fmt::format("The labels of {} come from {}{}", folder.string(), table.file.string(),
                       table.one_hot.empty() ? column : ", one-hot"));
    return labels;
  }

  void list_unlabelled(const FileList& files, const std::vector<std::int32_t>& labels,
                       const fs::path& folder) {
    for (std::int64_t i = 0; i < files.size(); ++i) {
      if (labels[i] >= 0) continue;
      labeller_.ignored().add(Ignored::Cause::no_label, folder / files.relative_path(i));
    }
  }

  /// Also data that is not divided, which is read even if only held-out data is wanted.
  void read_training() {
    const SplitContents split = contents_of(layout_.train);
    const bool is_wanted = options_.wants_train || !layout_.divided;
    const bool asks_for_table = (!options_.labels.empty() || !options_.label_column.empty()) &&
                                (is_wanted || !split.has_known_class);
    if (split.is_empty()) {
      if (is_wanted) labeller_.refuse_empty(split.folder);
      return;
    }
    const bool may_be_flat =
        split.is_flat() || asks_for_table || (split.holders == 1 && !split.has_known_class);
    if (may_be_flat && read_flat_training(split, is_wanted)) return;
    const SplitLists lists(layout_, options_, split.places);
    if (!is_wanted && split.has_known_class && lists.empty()) {
      return labeller_.choose_classes(split.folder, split.folder.folders);
    }
    if (!split.has_known_class && !layout_.has_splits_in_classes) {
      search_.refuse_rival_of_folders(split.folder.path, split.places);
    }
    const Files files = labeller_.label_by_folders(split.folder, SplitRole::train);
    parts_[SplitRole::train] = files;
    if (!files || lists.empty()) return;
    std::vector<std::int32_t> labels(files->size());
    for (std::int64_t i = 0; i < files->size(); ++i) labels[i] = files->label(i);
    set_parts(*files, labels, lists.divide(*files, labels, search_, labeller_.ignored()),
              split.folder.path);
  }

  /// With no `roles`, all images with labels are for training.
  void set_parts(const FileList& files, const std::vector<std::int32_t>& labels,
                 std::vector<SplitRole> roles, const fs::path& folder) {
    roles.resize(labels.size(), SplitRole::train);
    for (const SplitRole part : {SplitRole::train, SplitRole::val, SplitRole::test}) {
      std::vector<std::int32_t> own = labels;
      for (std::size_t i = 0; i < own.size(); ++i) {
        if (roles[i] != part) own[i] = -1;
      }
      parts_[part] = files.with_labels(own);
    }
    for (std::int64_t i = 0; i < files.size(); ++i) {
      if (roles[i] != SplitRole::none || labels[i] < 0) continue;
      labeller_.ignored().add(Ignored::Cause::no_split, folder / files.relative_path(i));
    }
  }

  /// Returns false if there is no table, and the subfolders may be classes.
  bool read_flat_training(const SplitContents& split, bool is_wanted) {
    Ignored ignored;
    const FileList files = images_of(split.folder, ignored);
    const ImageIndex index(files.names(options_.decoding));
    const SplitRole role = layout_.divided ? SplitRole::train : layout_.own_role;
    // Where only held-out data is wanted, `labels` may be meant for other data than this.
    fs::path named = options_.wants_train ? options_.labels : "";
    if (!layout_.divided && !options_.val_labels.empty()) {
      named = options_.labels.empty() ? options_.val_labels : options_.labels;
    }
    const LabelTable table = find_labels({index, role, split.places, named}, layout_.train_beside);
    if (table.labels.empty()) {
      if (split.is_flat() && is_wanted)
        refuse_unlabelled(split.folder.path, files.size(), role, table.file);
      return split.is_flat();
    }
    const bool is_scored = is_held_out(role) || table.file == options_.val_labels;
    if (is_scored) require_all_labels(table, index);
    has_flat_training_ = true;
    labeller_.ignored().add(ignored);
    std::vector<std::int32_t> labels = use(table, split.folder.path);
    std::vector<SplitRole> roles(labels.size(), SplitRole::train);
    if (!is_scored) divide(split, index, table, labels, roles);
    if (!is_scored && std::ranges::max(roles) == SplitRole::train) {
      roles = SplitLists(layout_, options_, split.places)
                  .divide(files, labels, search_, labeller_.ignored());
    }
    list_unlabelled(files, labels, split.folder.path);
    set_parts(files, labels, roles, split.folder.path);
    return true;
  }

  /// One folder may hold several splits, which a column or tables of their own tell apart.
  void divide(const SplitContents& split, const ImageIndex& index, const LabelTable& table,
              std::vector<std::int32_t>& labels, std::vector<SplitRole>& roles) {
    if (std::ranges::count(table.labels, SplitRole::train, &LabelLine::role) > 0) {
      for (std::size_t i = 0; i < roles.size(); ++i) {
        if (table.labels[i].role != SplitRole::none) roles[i] = table.labels[i].role;
      }
    }
    for (const SplitRole role : {SplitRole::val, SplitRole::test}) {
      const bool has_folder = !(role == SplitRole::val ? layout_.val : layout_.test).empty();
      if (has_folder || std::ranges::count(labels, -1) == 0) continue;
      LabelTable more = search_.find(
          {.index = index,
           .role = role,
           .places = split.places,
           .table = role == SplitRole::val && layout_.test.empty() && options_.wants_val
                        ? options_.val_labels
                        : "",
           .shares_folder = true});
      for (std::size_t i = 0; i < more.labels.size(); ++i) {
        if (labels[i] >= 0) more.labels[i] = {};
      }
      if (more.count_labelled() == 0) continue;
      const std::vector<std::int32_t> found = use(more, split.folder.path);
      for (std::size_t i = 0; i < found.size(); ++i) {
        if (found[i] < 0) continue;
        labels[i] = found[i];
        roles[i] = role;
      }
    }
  }

  void read_held_out(const fs::path& path, SplitRole role) {
    const SplitContents split = contents_of(path);
    const bool is_all = !parts_[SplitRole::train] && !parts_[SplitRole::val] &&
                        layout_.train.empty() && (role == SplitRole::test || layout_.test.empty());
    if (split.is_empty()) {
      if (is_all) labeller_.refuse_empty(split.folder);
      refuse_half_unpacked(path, split.folder.others);
      return labeller_.ignored().add_folder(path, "it holds no images");
    }
    // Test images often lie in one subfolder such as `unknown`, to suit torchvision.
    const bool is_wrapped = split.holders == 1 && !split.has_known_class;
    fs::path tried;
    if (split.is_flat() || is_wrapped || (has_flat_training_ && !split.has_known_class)) {
      if (read_flat_held_out(split, role, tried)) return;
    }
    if (!split.is_flat() && !(is_wrapped && role == SplitRole::test && !is_all)) {
      parts_[role] = labeller_.label_by_folders(split.folder, role);
    } else if (is_all || (role == SplitRole::val && options_.needs_val && !options_.prefers_test)) {
      refuse_unlabelled(split.folder.path, images_below(split.folder.path).size(), role, tried);
    } else {
      labeller_.ignored().add_folder(path, "its images have no labels");
    }
  }

  /// Returns false if there are no labels, perhaps in the file `tried`.
  bool read_flat_held_out(const SplitContents& split, SplitRole role, fs::path& tried) {
    Ignored ignored;
    const FileList files = images_of(split.folder, ignored);
    const ImageIndex index(files.names(options_.decoding));
    const fs::path named = has_used_val_labels_ ? "" : options_.val_labels;
    const LabelTable table = find_labels({index, role, split.places, named}, layout_.train);
    tried = table.file;
    if (table.labels.empty()) return false;
    if (role == SplitRole::val || !named.empty()) {
      require_all_labels(table, index);
    } else if (labeller_.classes() != nullptr && !has_known_label(table, *labeller_.classes())) {
      return false;
    }
    labeller_.ignored().add(ignored);
    const std::vector<std::int32_t> labels = use(table, split.folder.path);
    list_unlabelled(files, labels, split.folder.path);
    parts_[role] = files.with_labels(labels);
    return true;
  }

  const FolderLayout& layout_;
  FolderLabeller labeller_;
  const ImageDataOptions& options_ = labeller_.options();
  LabelSearch search_;
  std::map<SplitRole, Files> parts_;
  /// Those of the splits that were read.
  std::vector<fs::path> places_;
  std::optional<ImageIndex> training_index_;
  bool has_flat_training_ = false;
  bool has_used_val_labels_ = false;
};

}  // namespace

ImageData open_folders(const FolderLayout& layout, const ImageDataOptions& options) {
  return SplitReader(layout, options).read();
}

}  // namespace millrace::detail::layouts
