#pragma once

#include <millrace/datasets/folders/folder_layout.hpp>
#include <millrace/datasets/image_data.hpp>

namespace millrace::detail::layouts {

/// Indexes the wanted splits, each class folders or a flat folder with a table of labels. A test
/// set is `test`, also if there is no `val`. Throws InputError.
ImageData open_folders(const FolderLayout& layout, const ImageDataOptions& options);

}  // namespace millrace::detail::layouts
