#pragma once

#include <filesystem>
#include <vector>

#include <millrace/datasets/mnist.hpp>
#include <millrace/datasets/samples.hpp>

namespace millrace {

/// The image in an image file, or all those of an IDX or CSV file, as MNIST would hold them: one
/// channel, `height` by `width`, light on dark. One that is so already stays as it is.
/// Throws InputError.
std::vector<Image> read_digit_images(const std::filesystem::path& file, int height, int width,
                                     const MnistOptions& options = {});

/// The same for the image files in and below a folder, as raw records that are named by their
/// paths.
DatasetPtr digit_folder(const std::filesystem::path& folder, int height, int width);

}  // namespace millrace
