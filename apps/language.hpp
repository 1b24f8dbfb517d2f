// What the `gpt2` and `llama` apps share.
#pragma once

#include <cstdint>
#include <string>

#include <millrace/training/app.hpp>

namespace millrace {

/// A recipe's defaults, but for its name, its optimizer and its dropout.
TrainOptions language_recipe();

/// Its path, after any download.
std::string tiny_shakespeare();

/// Sets --model by the device and the amount of text, unless there is one, or `saved` weights.
void choose_language_size(TrainOptions& options, DeviceKind kind, const ModelDescription& saved);
/// Sets --lr and Muon's --adamw-lr by the model's width, unless they are set.
void choose_language_rate(TrainOptions& options, std::int64_t width);

/// For `App::eval_batch_size`.
std::int64_t language_eval_batch(const Devices& devices, std::int64_t micro_batch);

/// For `App::wire`. The parameters that `spared` picks have no weight decay.
Flow<Step> wire_language(Graph& graph, const Run& run, Model model,
                         const std::vector<std::string>& spared);

}  // namespace millrace
