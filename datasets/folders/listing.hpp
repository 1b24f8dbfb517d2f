#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/folders/ignored.hpp>
#include <millrace/datasets/reading.hpp>

namespace millrace::detail {

/// Whether a file or folder is hidden, or one that a system or a notebook leaves behind.
bool is_leftover(std::string_view name);

bool has_image_name(std::string_view name, ReadingRules rules = ReadingRules::version_2);

/// The names in one folder, each kind sorted by its bytes.
struct Folder {
  std::filesystem::path path;
  std::vector<std::string> folders, images, others;
  /// Leftovers, and links that lead nowhere or to a folder above.
  Ignored ignored;
};

/// Follows links. A name that ends as an image's does costs no system call. Throws InputError.
Folder list_folder(const std::filesystem::path& path, ReadingRules rules = ReadingRules::version_2);

/// Whether there is an image in or below a folder.
bool holds_images(const std::filesystem::path& path);
/// The first `most` subfolders of which that is so.
std::vector<std::string> subfolders_with_images(const Folder& folder, std::size_t most);

/// With no `..` and no slash at its end, so that its last part is the folder's name.
std::filesystem::path absolute_folder(const std::filesystem::path& path);

/// Whether `inner` is `outer` or lies below it. Both are canonical.
bool lies_within(const std::filesystem::path& inner, const std::filesystem::path& outer);

}  // namespace millrace::detail
