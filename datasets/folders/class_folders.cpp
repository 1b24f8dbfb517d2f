#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/folders/annotations.hpp>
#include <millrace/datasets/folders/class_folders.hpp>
#include <millrace/datasets/folders/false_classes.hpp>
#include <millrace/datasets/folders/imagenet_layout.hpp>
#include <millrace/datasets/folders/table_classes.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>

namespace millrace::detail::layouts {
namespace {

void keep_only_samples(Folder& folder) {
  set_annotations_aside(folder, nullptr);
  set_mask_files_aside(folder);
}

/// The classes' own archives may still lie there, but not those of classes that are missing.
void refuse_packed_classes(const Folder& folder) {
  for (const auto& name : folder.others) {
    const std::string stem = name.substr(0, name.find('.'));
    if (stem.starts_with('n') && !std::ranges::binary_search(folder.folders, stem)) {
      refuse_half_unpacked(folder.path, {name});
    }
  }
}

}  // namespace

FolderLabeller::FolderLabeller(const FolderLayout& layout, ImageDataOptions options)
    : layout_(layout), options_(std::move(options)), ignored_(layout.ignored) {
  if (options_.class_list.empty()) {
    options_.class_list = layout_.find_file({"synset_words.txt", "LOC_synset_mapping.txt"});
  }
}

void FolderLabeller::choose_classes(const Folder& folder, const std::vector<std::string>& names) {
  if (classes_) return;
  std::vector<ImageClass> own;
  own.reserve(names.size());
  for (const auto& name : names)
    own.push_back({name_as_text(name, folder.path, options_.decoding)});
  if (options_.decoding.rules != ReadingRules::version_1) {
    // Composing may change their order, or make two the same.
    std::ranges::sort(own, {}, &ImageClass::name);
    own.erase(std::unique(own.begin(), own.end()), own.end());
  }
  classes_ = ClassMap::choose(options_, std::move(own));
}

void FolderLabeller::add_class(FileList& files, const Folder& folder, const std::string& name,
                               SplitRole role, Ignored& ignored) const {
  if (options_.decoding.rules == ReadingRules::version_1) return files.add_tree(name, ignored);
  if (!layout_.has_splits_in_classes) return files.add_tree(name, ignored, keep_only_samples);
  Folder inner = list_folder(folder.path / name);
  set_annotations_aside(inner, nullptr);
  inner.ignored.add_loose_images(inner.path, inner.images);
  for (const auto& split : inner.folders) {
    const NameMeaning meaning(split);
    if (!meaning.is_split()) {
      inner.ignored.add_folder(inner.path / split,
                               "it is not the training, validation or test folder");
    } else if (meaning.role == role) {
      files.add_tree(name + "/" + split, ignored, keep_only_samples);
    }
  }
  if (role == SplitRole::train) ignored.add(inner.ignored);
}

Files FolderLabeller::label_by_folders(const Folder& folder, SplitRole role) {
  const ReadingRules rules = options_.decoding.rules;
  auto files = std::make_shared<FileList>(folder.path, rules);
  Ignored ignored = folder.ignored;
  std::vector<std::string> names;
  std::vector<std::int64_t> ends;
  for (const auto& name : folder.folders) {
    const std::int64_t start = files->size();
    Ignored within;
    add_class(*files, folder, name, role, within);
    if (files->size() == start && rules != ReadingRules::version_1 &&
        within.has(Ignored::Cause::not_an_image)) {
      ignored.add_folder(folder.path / name, "it holds no images");
      continue;
    }
    ignored.add(within);
    names.push_back(name);
    ends.push_back(files->size());
  }
  if (files->size() == 0) return nullptr;
  if (rules != ReadingRules::version_1 && !layout_.has_splits_in_classes) {
    const auto known = classes_ ? classes_ : ClassMap::given_by(options_, names);
    if (Folder rest = folder;
        set_false_classes_aside(rest, *files, known ? &*known : nullptr, options_.decoding)) {
      return label_by_folders(rest, role);
    }
  }
  choose_classes(folder, names);
  std::vector<std::string> empty;
  for (std::int64_t i = 0, image = 0; i < std::ssize(names); ++i) {
    if (image == ends[i]) {
      empty.push_back(names[i]);
      continue;
    }
    const auto label = classes_->label_of_name(
        name_as_text(names[i], folder.path, options_.decoding), folder.path / names[i]);
    for (; image < ends[i]; ++image) files->set_label(image, label);
  }
  if (role == SplitRole::train && !empty.empty()) {
    notice(fmt::format("These folders in {} hold no images: {}", folder.path.string(),
                       some_of(empty)));
  }
  refuse_packed_classes(folder);
  ignored.add_loose_images(folder.path, folder.images);
  ignored_.add(ignored);
  return files;
}

std::vector<std::int32_t> FolderLabeller::label_by_table(const LabelTable& table) {
  const ReadingRules rules = options_.decoding.rules;
  if (!classes_) {
    const bool are_given = !options_.classes.empty() || !options_.class_list.empty();
    if (!are_given && rules != ReadingRules::version_1) refuse_other_than_classes(table);
    classes_ = ClassMap::choose(options_, classes_in(table, rules));
  }
  return labels_in(table, *classes_);
}

ImageData FolderLabeller::finish(const Files& train, const Files& val, const Files& test) {
  if (!classes_) classes_ = ClassMap::choose(options_, {});
  Files first = train ? train : val;
  if (!first) first = test;
  return {.train = train,
          .val = val,
          .classes = classes_->classes(),
          .fingerprint = first ? first->fingerprint() : "",
          .test = test,
          .left_out = ignored_.list(layout_.root)};
}

void FolderLabeller::refuse_empty(const Folder& folder) const {
  refuse_half_unpacked(folder.path, folder.others);
  ignored_.report();
  refuse(folder.path,
         "holds no images; name a folder with a subfolder of images for each class, or with train "
         "and val folders of that kind, or CIFAR's files, or an HDF5 file");
}

void require_all_labels(const LabelTable& table, const ImageIndex& index) {
  std::vector<std::string> missing;
  for (std::size_t i = 0; i < table.labels.size(); ++i) {
    if (table.labels[i].line == 0) missing.push_back(index.images()[i]);
  }
  if (missing.empty()) return;
  refuse(table.file,
         "has no label for {} of the {} images ({}); add the lines, or remove the images",
         missing.size(), table.labels.size(), some_of(missing));
}

void refuse_unlabelled(const std::filesystem::path& folder, std::int64_t images, SplitRole role,
                       const std::filesystem::path& tried) {
  refuse(folder,
         "holds {} images but no class folders, and no labels were found{}; pass {} with lines of "
         "a file's name and its class, or put each class in a subfolder",
         images, tried.empty() ? "" : " for them in " + tried.string(),
         is_held_out(role) ? "--val-labels with Kaggle's LOC_val_solution.csv or" : "--labels");
}

}  // namespace millrace::detail::layouts
