#pragma once

#include <filesystem>
#include <optional>

#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/image_data.hpp>

namespace millrace::detail {

/// The folder of batches in or under `folder`, or else an archive with CIFAR in its name; empty if
/// there is neither. Throws InputError if there are both CIFAR-10 and CIFAR-100.
std::filesystem::path find_cifar(const Folder& folder);

/// Whether one of CIFAR's batches is among the first files of an archive that can be read so far.
bool is_cifar_archive(const std::filesystem::path& file);

/// Opens a folder of batches or an archive. Gives nothing for a file that is no archive.
std::optional<ImageData> open_cifar(const std::filesystem::path& path,
                                    const ImageDataOptions& options);

}  // namespace millrace::detail
