#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>
#include <vector>

#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/folders/name_meaning.hpp>
#include <millrace/datasets/formats/class_map.hpp>
#include <millrace/datasets/image_data.hpp>

namespace millrace::detail::layouts {

inline constexpr std::size_t max_wrappers = 8;

/// Where the splits of a tree of images are.
struct FolderLayout {
  /// The folder that the user named.
  std::filesystem::path root;
  /// Any may be empty. Data that is not divided is `train`.
  std::filesystem::path train, val, test;
  bool divided = false;
  /// As in `cat/train` and `cat/test`. The paths of the splits are then all the same.
  bool has_splits_in_classes = false;
  /// Of data that is not divided: what its folder is called, and the training folder beside it.
  SplitRole own_role = SplitRole::none;
  std::filesystem::path train_beside;
  /// The folders in which a class list or a label file may lie, the nearest first.
  std::vector<std::filesystem::path> places;
  /// In the folders above the splits.
  Ignored ignored;

  /// The first file that has one of `names` in one of the places; else empty.
  std::filesystem::path find_file(std::initializer_list<std::string_view> names) const;
};

/// Throws InputError if folders may be splits as well as classes.
FolderLayout find_layout(const Folder& top, const ImageDataOptions& options);

/// The folder in or below `folder` that holds its classes, splits or images, without the
/// annotations. The folders on the way join `places`. A folder among `classes`, which may be null,
/// is no wrapper.
Folder look_through_wrappers(Folder folder, const ClassMap* classes,
                             std::vector<std::filesystem::path>& places);

/// Indexes the wanted splits, each class folders or a flat folder with a table of labels. A test
/// set is `test`, also if there is no `val`. Throws InputError.
ImageData open_folders(const FolderLayout& layout, const ImageDataOptions& options);

}  // namespace millrace::detail::layouts
