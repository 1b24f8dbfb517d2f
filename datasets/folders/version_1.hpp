#pragma once

// How runs of `ReadingRules::version_1` find their folders and labels. Their samples depend on it,
// so it must not change.

#include <millrace/datasets/folders/folder_layout.hpp>

namespace millrace::detail::layouts::version_1 {

/// It has no `test`: a test folder is `val`, or is not used.
FolderLayout find_layout(Folder top, const ImageDataOptions& options);

ImageData open_folders(const FolderLayout& layout, const ImageDataOptions& options);

}  // namespace millrace::detail::layouts::version_1
