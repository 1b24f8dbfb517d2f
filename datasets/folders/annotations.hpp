#pragma once

#include <filesystem>
#include <vector>

#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/formats/class_map.hpp>

namespace millrace::detail::layouts {

/// Takes the subfolders of masks, annotations or unlabelled images out of `folder`, notes them in
/// its `ignored`, and returns their paths. One that is among `classes`, which may be null, stays.
std::vector<std::filesystem::path> set_annotations_aside(Folder& folder, const ClassMap* classes);

/// Does the same for images such as `a_mask.png` that lie beside `a.png`.
void set_mask_files_aside(Folder& folder);

}  // namespace millrace::detail::layouts
