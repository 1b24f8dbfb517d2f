#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <millrace/datasets/text_data.hpp>

namespace millrace::detail {

using FilePaths = std::vector<std::filesystem::path>;

/// The files behind the path of a TextSource, each list in the order of their names.
struct TextFiles {
  bool tokens = false;
  /// Never empty.
  FilePaths train;
  FilePaths val;
  /// All else in a folder.
  std::vector<LeftOut> left_out;

  FilePaths all() const;
  /// Adds one entry to `left_out`, unless `files` is empty.
  void leave_out(const FilePaths& files, const std::filesystem::path& folder, std::string why);
};

/// Throws InputError.
TextFiles find_text_files(const TextSource& source);

/// Gives a notice of which files of a folder are read, and which of them are held out.
void announce_text_files(const TextFiles& files, const std::filesystem::path& folder);

}  // namespace millrace::detail
