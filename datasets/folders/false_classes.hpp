#pragma once

// Folders that lie among the classes and are none: wrappers, nested copies and loose samples.

#include <millrace/datasets/folders/file_list.hpp>
#include <millrace/datasets/formats/class_map.hpp>

namespace millrace::detail::layouts {

/// Takes them out of `folder`, notes them in its `ignored`, and returns whether there were any.
/// `files` are the images in its subfolders. One that is among `classes`, which may be null, stays.
/// Throws InputError for one that may be a class after all, or may hold the classes.
bool set_false_classes_aside(Folder& folder, const FileList& files, const ClassMap* classes,
                             const TextDecoding& decoding);

}  // namespace millrace::detail::layouts
