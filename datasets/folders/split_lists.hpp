#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include <millrace/datasets/folders/file_list.hpp>
#include <millrace/datasets/folders/label_search.hpp>

namespace millrace::detail::layouts {

/// The files that say which images of the training folder are in which split: `train.txt` and
/// `test.txt`, a table with a column of splits, or CUB's `train_test_split.txt`.
class SplitLists {
 public:
  /// `places` are as a `FlatFolder`'s. Reads no file.
  SplitLists(const FolderLayout& layout, const ImageDataOptions& options,
             std::vector<std::filesystem::path> places);

  bool empty() const { return files_.empty(); }
  /// Each image's split, or `none` if the lists leave it out. Empty if they hold no image out.
  /// Images whose label is -1 do not count. Lists and rows that are not used join `ignored`.
  std::vector<SplitRole> divide(const FileList& images, const std::vector<std::int32_t>& labels,
                                LabelSearch& search, Ignored& ignored) const;

 private:
  const FolderLayout& layout_;
  const ImageDataOptions& options_;
  /// The plainer names first: `train.txt` before `trainval.txt`, and `test1.txt` before
  /// `test2.txt`.
  std::vector<std::filesystem::path> files_;
};

}  // namespace millrace::detail::layouts
