#pragma once

// A ResNet or a ViT that another program saved.

#include <filesystem>
#include <optional>
#include <vector>

#include <millrace/models/safetensors.hpp>
#include <millrace/training/images/model_config.hpp>
#include <millrace/training/weights/saved_model.hpp>

namespace millrace::detail {

/// With its family's names, and the input of `recipe` where `config` gives none.
SavedModel load_outside_model(const std::filesystem::path& file, const WeightFile& content,
                              const std::optional<ModelConfig>& config, const TrainOptions& recipe);

/// Whether it is named as ImageNet's folders are: n01440764.
bool is_synset_class(const ImageClass& one);

/// The classes of a config under the data's names, if the data numbers them, or has synsets for
/// ImageNet's. Else they stay as they are, and the data's names must be among them.
std::vector<ImageClass> named_as_in_data(std::vector<ImageClass> configured,
                                         const std::vector<ImageClass>& of_data,
                                         bool numbers_are_indices);

}  // namespace millrace::detail
