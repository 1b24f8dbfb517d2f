// For an app that trains on image files.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include <millrace/datasets/transforms.hpp>
#include <millrace/stages/decode_augment.hpp>
#include <millrace/training/command_line.hpp>

namespace millrace {

/// How image files are found and labelled: --classes, --labels and so on.
Options image_file_options(ImageSourceOptions& source);

/// The sizes, the augmentation and the decoding of images.
Options image_options(ImageOptions& images);

struct ImageFiles {
  /// The data if the user names none. Without it, --data is needed.
  std::function<std::filesystem::path()> download;
  /// What the model's description has beside the classes and the way that pixels are read.
  std::function<ModelDescription(const TrainOptions&)> describe;
  /// If not, data that is not divided is the held-out split that it is named for.
  bool needs_training_set = true;
};

/// Labelled images in every layout of docs/reference/images.md.
DataSource image_source(const ImageFiles& files = {});

/// Of --interpolation.
Interpolation interpolation_of(const ImageOptions& images);

/// Adds the flip and the augmentation that the options ask for.
std::vector<Transform> with_augmentation(std::vector<Transform> transforms,
                                         const ImageOptions& images, AutoAugment::Policy policy,
                                         Interpolation interpolation);

/// Set if --flip-mode is alternate. `with_augmentation` then adds no flip, and `decode_augment`
/// does.
std::optional<AlternatingFlip> alternating_flip(const TrainOptions& options);

/// The `decode` stage with the run's --cache, --fast-decode and --on-bad-sample, and extensions'
/// transforms. Give its `bad_samples` and `cache` to the `Reader` too.
DecodeAugment decode_augment(const Run& run, std::vector<Transform> training,
                             std::vector<Transform> evaluation);

/// For `main`: shrinks labelled images into one HDF5 file.
Command pack_command();

}  // namespace millrace
