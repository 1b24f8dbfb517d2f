#pragma once

// The names that other programs give an image model's tensors.

#include <string>
#include <vector>

#include <millrace/models/parameters.hpp>

namespace millrace::detail {

/// Drops wrappers' prefixes and batch norms' counters, translates the names of Transformers and of
/// the usual CIFAR ResNet, and calls a head of one linear layer "fc". Other names stay. Throws
/// `InputError` if two become the same.
Weights with_torchvision_names(const Weights& resnet);

/// The same for a ViT of Transformers 4 or 5, or of torchvision. Queries, keys and values are
/// joined, and what a classifier does not read, such as the pooler, is dropped.
Weights with_timm_names(const Weights& vit);
/// Back to the names of Transformers 4, which 5 loads too. Without a head they are `ViTModel`'s.
Weights with_transformers_names(const Weights& vit);

/// Whether a tensor is named as a ViT's class token.
bool has_class_token(const Weights& weights);

/// Whether it is a tensor of a classifier's head, of any form.
bool is_of_head(const std::string& name);

}  // namespace millrace::detail
