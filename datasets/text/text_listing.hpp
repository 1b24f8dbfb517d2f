#pragma once

#include <filesystem>

#include <millrace/datasets/text/data_file.hpp>

namespace millrace::detail {

/// All that a path, a list or an address stands for.
struct TextListing {
  /// What the files lie in or below. Empty if the data is one file, which is read whatever it is.
  std::filesystem::path folder;
  /// Never empty. A folder's own come before its subfolders', and a list keeps its order.
  FilePaths files;
  FilePaths images, leftovers;
};

/// Throws InputError, and what a remote store does.
TextListing list_text(const std::filesystem::path& data);

}  // namespace millrace::detail
