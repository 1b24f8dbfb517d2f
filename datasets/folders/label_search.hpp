#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <millrace/datasets/folders/folder_layout.hpp>
#include <millrace/datasets/formats/label_file.hpp>

namespace millrace::detail::layouts {

/// The images of one folder, for which labels are wanted.
struct FlatFolder {
  const ImageIndex& index;
  /// `none` for data that is not divided, in a folder whose name tells nothing.
  SplitRole role = SplitRole::none;
  /// Its own folder and wrappers, the nearest first.
  std::vector<std::filesystem::path> places;
  /// The table that the user named for it alone, if any.
  std::filesystem::path table;
  /// See `LabelQuery::training`.
  const ImageIndex* training = nullptr;
  /// Whether only a table with the split's name counts, because another split shares the folder.
  bool shares_folder = false;
};

/// The files in `places` whose names fit, each once.
std::vector<std::filesystem::path> files_in(const std::vector<std::filesystem::path>& places,
                                            bool (*fits)(std::string_view));

/// Finds the tables that label the flat folders of one data set.
class LabelSearch {
 public:
  LabelSearch(const FolderLayout& layout, const ImageDataOptions& options)
      : layout_(layout), options_(options) {}

  /// If no table has labels, it has none, and the likeliest file that was tried. Ask for the
  /// training folder first, since its column is looked for in the other tables. Throws InputError.
  LabelTable find(const FlatFolder& folder);
  /// Whether `find` would try a table that may be about the training images as well.
  bool may_share_table(const FlatFolder& folder) const;
  /// Throws InputError if a table of labels beside the class folders in `folder` groups their
  /// images otherwise, as it does where each folder is one patient's. `places` are as a
  /// `FlatFolder`'s.
  void refuse_rival_of_folders(const std::filesystem::path& folder,
                               const std::vector<std::filesystem::path>& places) const;
  /// Notes that the labels in `table` are used.
  void use(const LabelTable& table);
  bool has_used(const std::filesystem::path& file) const;
  bool has_used_any() const { return !unmatched_rows_.empty(); }
  /// Adds the rows that were not used, and the tables in `places` that were not.
  void add_unused(const std::vector<std::filesystem::path>& places, Ignored& ignored) const;

 private:
  struct Candidate {
    std::filesystem::path file;
    /// The lower, the likelier.
    int rank = 0;
    /// Whether its name or its place says that it is about this split.
    bool is_own = false;
  };

  std::optional<Candidate> candidate_for(const FlatFolder& folder,
                                         const std::filesystem::path& file) const;
  std::vector<Candidate> candidates_for(const FlatFolder& folder) const;
  LabelTable read(const Candidate& candidate, const FlatFolder& folder) const;

  const FolderLayout& layout_;
  const ImageDataOptions& options_;
  std::filesystem::path training_table_;
  std::string training_column_;
  /// For each table that is used, its rows about files that are not there.
  std::map<std::filesystem::path, std::int64_t> unmatched_rows_;
};

}  // namespace millrace::detail::layouts
