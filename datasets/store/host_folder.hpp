#pragma once

#include <filesystem>

namespace millrace::detail {

/// The folder for this host's blocks, under the cache folder; empty if there is no cache folder.
///
/// On a disk of the host's own it is `blocks/local`, which containers share whatever their names.
/// On any other file system each host has its own, so that locks need hold only within a host.
/// There it removes the folders that no host has used for a day.
std::filesystem::path find_block_folder();

}  // namespace millrace::detail
