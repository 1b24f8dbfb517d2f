// For an app that trains a ResNet.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <millrace/datasets/transforms.hpp>
#include <millrace/models/resnet.hpp>
#include <millrace/training/app.hpp>

namespace millrace {

/// --model, --width, --stem-pool and --dropout.
Options resnet_flags(TrainOptions& options);

/// For `ImageFiles::describe`. A small stem is 3x3, as for CIFAR; fine-tuning keeps that of its
/// weights.
ModelDescription describe_resnet(const TrainOptions& options, bool small_stem);

/// For `resnet`.
ResNetOptions resnet_options(const Run& run);

/// The resize and the centre crop that the model is evaluated with. Its side is "eval_size".
std::vector<Transform> evaluation_transforms(const ModelDescription& model);

/// For `App::weights`: those of torchvision, timm and transformers, and of the apps `shared_with`.
/// Where weights tell nothing of their input, it is that of `recipe`, whose sizes must be set.
std::shared_ptr<const detail::WeightFormat> resnet_weights(const TrainOptions& recipe,
                                                           bool small_stem,
                                                           std::vector<std::string> shared_with);

/// For `App::complete`: a stem that was trained without a max-pool stays so.
void keep_stem_pool(TrainOptions& options, const ModelDescription& saved, bool small_stem);

// Fine-tuning: first the head alone, then all layers at a small learning rate.

/// Takes the network and its input from the weights, where the options leave them.
void follow_weights(TrainOptions& options, const ModelDescription& weights);

/// Fits the validation set, the batch size, the learning rate and the length to the data, where the
/// options leave them.
void fit_finetuning(TrainOptions& options, const Data& data);

/// Freezes batch norm's statistics, and gives the head a higher learning rate.
void adjust_for_finetuning(Training& training);

/// For `App::prepare_weights`: replaces the head by a linear probe on the features of training
/// images, unless it is frozen or fits them already.
void fit_head(const Run& run, Weights& weights);

}  // namespace millrace
