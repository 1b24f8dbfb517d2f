#pragma once

#include <filesystem>

#include <millrace/datasets/text/data_files.hpp>

namespace millrace::detail {

/// The name of `file` without an ending such as `.gz`.
std::filesystem::path unpacked_name(const std::filesystem::path& file);

/// Moves the files that are named for validation from `train` to `val`, and leaves out those that
/// are named for testing. Returns whether any name stands for a part.
bool separate_parts(const std::filesystem::path& folder, TextFiles& files);

/// Which of the files `found` in `folder` a run of `ReadingRules::version_1` read, and as what.
TextFiles text_files_of_version_1(const std::filesystem::path& folder, const FilePaths& found);

}  // namespace millrace::detail
