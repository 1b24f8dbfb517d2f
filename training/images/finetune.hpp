#pragma once

// The `finetune` recipe: first the head alone, then all layers at a small rate.

#include <millrace/training/detail/run_data.hpp>
#include <millrace/training/detail/saved_model.hpp>

namespace millrace::detail {

inline constexpr const char* finetune_recipe = "finetune";

/// Takes the network and its input from the weights' `Data::model`, where the options leave them.
void follow_weights(TrainOptions& options, const Json& saved);

/// Fits the validation set, the batch size, the rate and the length to the data, where the options
/// leave them.
void fit_finetuning(TrainOptions& options, const Data& data);

/// Freezes batch norm's statistics, and gives the head a higher rate.
void adjust_for_finetuning(Training& training);

/// Not if the head is frozen, or if the model is an extension's.
bool fits_head(const TrainOptions& options, bool needs_plugin);

/// Replaces the head among `weights` by a linear probe on the features of training images, unless
/// it fits them already. All ranks call it, and only the first gets the head.
void fit_head(Weights& weights, const RunData& run, const Team& team, const Devices& devices,
              const BadSamples& bad_samples, const RunOptions& running);

}  // namespace millrace::detail
