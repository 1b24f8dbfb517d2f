// For an app that trains a ResNet, a ViT or airbench's network. `small_images` are such as CIFAR's:
// a ResNet then has a 3x3 stem, unless it is fine-tuned from weights with another.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <millrace/datasets/transforms.hpp>
#include <millrace/training/app.hpp>

namespace millrace {

/// --model, its sizes, and the options of a classifier.
Options image_model_flags(TrainOptions& options);

/// For `App::complete`: takes from the `saved` weights what the options leave open. Fine-tuning
/// takes the network and its input. A ViT's network is taken in any recipe.
void complete_image_model(TrainOptions& options, const ModelDescription& saved, bool small_images);

/// For `ImageFiles::describe`.
ModelDescription describe_image_model(const TrainOptions& options, bool small_images);

/// For `Run::data_parallel`.
Objective image_objective(const Run& run);

/// For `App::image_input`.
ImageInput image_input(const Run& run);

/// The resize and the centre crop that the model is evaluated with. Its side is "eval_size".
std::vector<Transform> evaluation_transforms(const ModelDescription& model);

/// For `App::weights`: those of torchvision, timm and transformers, and of the apps `shared_with`.
/// Where weights tell nothing of their input, it is that of `recipe`, whose sizes must be set.
std::shared_ptr<const detail::WeightFormat> image_weights(const TrainOptions& recipe,
                                                          bool small_images,
                                                          std::vector<std::string> shared_with);

/// The recipe "vit": `usual`'s input with AdamW, a warm-up and clipping, to train a ViT from
/// scratch.
TrainOptions vit_recipe(TrainOptions usual, std::string model);

/// The recipe "airbench", for CIFAR-10: 94% in eight epochs.
TrainOptions airbench_recipe();

// Fine-tuning: first the head alone, then all layers at a small learning rate.

inline constexpr const char* finetune_recipe_name = "finetune";

/// That recipe. It takes its input from the weights, and else the normalisation of `usual`.
TrainOptions finetuning_recipe(const TrainOptions& usual);

// These two do nothing in another recipe.

/// For `App::fit_to_data`: fits the validation set, the batch size, the learning rate and the
/// length to the data, where the options leave them.
void fit_finetuning(TrainOptions& options, const Data& data);

/// For `App::prepare_weights`: replaces the head by a linear probe on the features of training
/// images, unless it is frozen or fits them already.
void fit_head(const Run& run, Weights& weights);

}  // namespace millrace
