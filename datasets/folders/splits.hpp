#pragma once

#include <filesystem>

#include <millrace/datasets/folders/folder_layout.hpp>

namespace millrace::detail::layouts {

/// Sets the splits of `layout` if the subfolders of `folder` are splits and not classes.
/// `has_table` tells whether labels lie beside them. Throws InputError if they may be either,
/// unless `classes`, which may be null, has some of the other folders.
void find_splits(const Folder& folder, bool has_table, const ClassMap* classes,
                 FolderLayout& layout);

/// Whether the images of `path` lie in several subfolders, perhaps inside a wrapper.
bool holds_class_folders(const std::filesystem::path& path);

/// Whether the two share several subfolders, and at least half of those that the smaller has.
bool have_same_subfolders(const Folder& a, const Folder& b);

}  // namespace millrace::detail::layouts
