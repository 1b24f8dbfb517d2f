#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/folders/listing.hpp>

namespace millrace::detail {

/// Image files that are read when asked for. Each costs 16 bytes and its name without the folder.
class FileList final : public Dataset {
 public:
  /// Paths are added relative to `root`, which may be empty.
  explicit FileList(const std::filesystem::path& root,
                    ReadingRules rules = ReadingRules::version_2);

  std::int64_t size() const override { return std::ssize(files_); }
  Record get(std::int64_t index) const override;
  std::int32_t label(std::int64_t index) const override;

  void add_files(std::string folder, const std::vector<std::string>& names);
  /// Adds the images in and below `folder`, unlabelled, in the order of torchvision's ImageFolder.
  /// A folder that several links lead to is taken once. `filter` may take entries out of each
  /// listing.
  void add_tree(const std::filesystem::path& folder, Ignored& ignored,
                const std::function<void(Folder&)>& filter = {});
  void set_label(std::int64_t index, std::int32_t label) { files_[index].label = label; }
  /// The files whose entry in `labels` is not -1, with those labels; null if there are none.
  std::shared_ptr<FileList> with_labels(const std::vector<std::int32_t>& labels) const;

  /// It is empty, or ends in a slash.
  const std::string& root() const { return root_; }
  std::string relative_path(std::int64_t index) const;
  /// All relative paths, as `name_as_text` gives them.
  std::vector<std::string> names(const TextDecoding& decoding) const;
  /// The number of files in each folder that has any, by its relative path with a slash at its end.
  std::map<std::string, std::int64_t> count_by_folder() const;
  /// Of all relative paths and labels, and the bytes of three files.
  std::string fingerprint() const;

 private:
  struct File {
    /// In `names_`; the name starts where the one before ends.
    std::uint64_t name_end;
    std::uint32_t folder;
    std::int32_t label;
  };

  void tell_progress(std::int64_t more);

  std::string root_;
  ReadingRules rules_;
  /// Each is empty, or ends in a slash.
  std::vector<std::string> folders_;
  std::string names_;
  std::vector<File> files_;
  std::int64_t found_ = 0;
  std::chrono::steady_clock::time_point told_at_ = std::chrono::steady_clock::now();
};

/// The images in and below `folder`, with no labels.
FileList images_below(const std::filesystem::path& folder);

}  // namespace millrace::detail
