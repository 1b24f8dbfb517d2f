#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <millrace/datasets/folders/file_list.hpp>
#include <millrace/datasets/folders/folder_layout.hpp>
#include <millrace/datasets/formats/label_file.hpp>
#include <millrace/datasets/image_data.hpp>

namespace millrace::detail::layouts {

using Files = std::shared_ptr<FileList>;

/// Gives the folders of one data set their classes, which the first that is read decides. Throws
/// InputError.
class FolderLabeller {
 public:
  FolderLabeller(const FolderLayout& layout, ImageDataOptions options);

  /// With the class list that lies beside the data.
  const ImageDataOptions& options() const { return options_; }
  /// Null until they are decided.
  const ClassMap* classes() const { return classes_ ? &*classes_ : nullptr; }
  Ignored& ignored() { return ignored_; }

  /// Makes `names`, which are subfolders of `folder`, the classes, unless there are some already.
  void choose_classes(const Folder& folder, const std::vector<std::string>& names);
  /// The images in a subfolder for each class; null if there are none. If splits lie within the
  /// classes, they are those of `role`.
  Files label_by_folders(const Folder& folder, SplitRole role);
  /// Each image's class, or -1.
  std::vector<std::int32_t> label_by_table(const LabelTable& table);

  /// Any part may be null.
  ImageData finish(const Files& train, const Files& val, const Files& test);
  [[noreturn]] void refuse_empty(const Folder& folder) const;

 private:
  void add_class(FileList& files, const Folder& folder, const std::string& name, SplitRole role,
                 Ignored& ignored) const;

  const FolderLayout& layout_;
  ImageDataOptions options_;
  Ignored ignored_;
  std::optional<ClassMap> classes_;
};

/// Throws InputError unless each image of `index` has a label.
void require_all_labels(const LabelTable& table, const ImageIndex& index);

/// For a folder with neither class folders nor labels. `tried` is a file that had none for it.
[[noreturn]] void refuse_unlabelled(const std::filesystem::path& folder, std::int64_t images,
                                    SplitRole role, const std::filesystem::path& tried = {});

}  // namespace millrace::detail::layouts
