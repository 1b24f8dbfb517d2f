#pragma once

// The forms in which ImageNet is handed out.

#include <filesystem>
#include <string>
#include <vector>

namespace millrace::detail::layouts {

/// Adds the folder with Kaggle's lists for ImageNet to `places`, if `folder` is the one with its
/// splits.
void add_kaggle_place(const std::filesystem::path& folder,
                      std::vector<std::filesystem::path>& places);

/// The way from `folder` down to ImageNet's splits in Kaggle's archive; else empty.
std::filesystem::path way_to_kaggle_splits(const std::filesystem::path& folder);

/// Throws InputError, with the way to unpack them, if any of these files in `folder` is one of
/// ImageNet's archives.
void refuse_imagenet_archives(const std::filesystem::path& folder,
                              const std::vector<std::string>& names);

}  // namespace millrace::detail::layouts
