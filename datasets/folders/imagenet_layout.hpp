#pragma once

// The forms in which ImageNet is handed out.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail::layouts {

/// Adds the folder with Kaggle's lists for ImageNet to `places`, if `folder` is the one with its
/// splits.
void add_kaggle_place(const std::filesystem::path& folder,
                      std::vector<std::filesystem::path>& places);

/// The way from `folder` down to ImageNet's splits in Kaggle's archive; else empty.
std::filesystem::path way_to_kaggle_splits(const std::filesystem::path& folder);

/// Whether a file is named as `n01440764.tar` is.
bool is_class_tar(std::string_view name);

/// For files in `folder`, in a tree that has unpacked images. Throws InputError if any of them is
/// one of ImageNet's archives, since its images would be missed.
void refuse_half_unpacked(const std::filesystem::path& folder,
                          const std::vector<std::string>& names);

}  // namespace millrace::detail::layouts
