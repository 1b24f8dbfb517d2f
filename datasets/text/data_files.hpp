#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <millrace/datasets/text/data_file.hpp>
#include <millrace/datasets/text_data.hpp>

namespace millrace::detail {

/// The files behind the path of a TextSource, in the order in which they are read.
struct TextFiles {
  bool tokens = false;
  /// Never empty.
  FilePaths train;
  FilePaths val;
  /// All else in a folder.
  std::vector<LeftOut> left_out;
  /// What they lie in or below. Empty if the path names one file.
  std::filesystem::path folder;
  /// A notice; empty if none seem to be.
  std::string missing_shards;

  FilePaths all() const;
  /// Adds one entry to `left_out`, unless `files` is empty.
  void leave_out(const FilePaths& files, const std::filesystem::path& folder, std::string why);
};

/// Its path for a message or a key: an address has no credentials.
std::string shown_name(const TextSource& source);

/// The part of the path of `file` that follows `folder`.
std::filesystem::path name_within(const std::filesystem::path& folder,
                                  const std::filesystem::path& file);

/// Throws InputError, and what a remote store does.
TextFiles find_text_files(const TextSource& source);

/// Gives a notice of which files of a folder are read, held out or missing.
void announce_text_files(const TextFiles& files);

}  // namespace millrace::detail
