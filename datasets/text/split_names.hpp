#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <millrace/datasets/text/data_files.hpp>

namespace millrace::detail {

/// The words of a file's path in small letters, without its ending, the words for splits and the
/// numbers of shards.
std::vector<std::string> words_beside_split(const std::filesystem::path& relative);

/// Moves the files that are named for validation from `train` to `val`, and leaves out those that
/// are named for testing. Returns whether any name stands for a split. Throws InputError if one
/// may.
bool separate_splits(const std::filesystem::path& folder, TextFiles& files);

/// Which of the files `found` in `folder` a run of `ReadingRules::version_1` read, and as what.
TextFiles text_files_of_version_1(const std::filesystem::path& folder, const FilePaths& found);

}  // namespace millrace::detail
