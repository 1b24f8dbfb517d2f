#pragma once

// The names that other programs give a ResNet's tensors.

#include <string>

#include <millrace/models/parameters.hpp>

namespace millrace::detail {

/// Drops wrappers' prefixes and batch norms' counters, translates the names of transformers and of
/// the usual CIFAR ResNet, and calls a head of one linear layer "fc". Other names stay. Throws
/// `InputError` if two become the same.
Weights with_torchvision_names(const Weights& weights);

/// Whether it is a tensor of a classifier's head, of any form.
bool is_of_head(const std::string& name);

}  // namespace millrace::detail
