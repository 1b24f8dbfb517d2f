#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <utility>
#include <vector>

#include <millrace/base/error.hpp>
#include <millrace/models/airbench.hpp>
#include <millrace/models/batch_norm.hpp>
#include <millrace/models/whitening.hpp>

namespace millrace {
namespace {

/// Its first filters pass the input's channels on, and the others are PyTorch's.
Convolution near_identity(Parameters& parameters, const std::string& name, std::int64_t in,
                          std::int64_t out) {
  const auto initialize = [in, out](std::span<float> values, Random& random) {
    uniform_within(1 / std::sqrt(9 * in))(values, random);
    const std::int64_t kept = std::min(in, out);
    std::fill_n(values.begin(), kept * in * 9, 0.0F);
    for (std::int64_t i = 0; i < kept; ++i) values[(((i * in) + i) * 9) + 4] = 1;
  };
  return {
      parameters, name, in, out, {.window = {3, 1, 1}, .bias = false, .initializer = initialize}};
}

struct ConvolutionGroup {
  ConvolutionGroup(Parameters& parameters, const std::string& name, std::int64_t in,
                   std::int64_t out)
      : conv1(near_identity(parameters, name + ".conv1", in, out)),
        norm1(parameters, name + ".norm1", out, {.epsilon = 1e-12F}),
        conv2(near_identity(parameters, name + ".conv2", out, out)),
        norm2(parameters, name + ".norm2", out, {.epsilon = 1e-12F}) {}

  /// Halves the height and the width, rounding down.
  Value operator()(Tape& tape, const Value& input) const {
    const Value x = gelu(tape, norm1(tape, conv1.pooled(tape, input)));
    return gelu(tape, norm2(tape, conv2(tape, x)));
  }

  Convolution conv1;
  BatchNorm norm1;
  Convolution conv2;
  BatchNorm norm2;
};

}  // namespace

Model airbench(const AirbenchOptions& options) {
  Model model;
  Parameters& parameters = model.parameters;
  const Convolution whiten(parameters, "whiten", 3, Whitening::filters,
                           {.window = {Whitening::side}, .initializer = options.whitening});
  const std::int64_t wide = 4 * options.width;
  const std::vector<ConvolutionGroup> groups{
      {parameters, "layers.1", Whitening::filters, options.width},
      {parameters, "layers.2", options.width, wide},
      {parameters, "layers.3", wide, wide}};
  const Parameter head =
      parameters.add("fc.weight", {options.classes, wide}, uniform_within(std::numbers::sqrt3));

  model.forward = [=, input = options.input, probability = options.dropout](Tape& tape,
                                                                            const Value& images) {
    Value x = normalize_images(tape, images, input);                  // [samples, 32, 32, 3]
    x = gelu(tape, whiten(tape, x));                                  // [samples, 31, 31, 24]
    for (const ConvolutionGroup& group : groups) x = group(tape, x);  // [samples, 3, 3, wide]
    const auto side = static_cast<int>(x.tensor.shape[1]);
    x = flatten(tape, max_pool(tape, x, {side, side}));  // [samples, wide]
    x = linear(tape, dropout(tape, x, probability), head);
    return scale(tape, x, 1 / static_cast<float>(wide));
  };
  return model;
}

void fix_airbench_layers(Training& training) {
  training.frozen.insert(training.frozen.end(), {"whiten.weight", "layers.*.norm?.weight"});
  training.statistics_momentum = 0.4;
}

void use_airbench_optimizers(Training& training, Muon muon, std::int64_t batch_size) {
  // A step's effect on the logits grows with the samples that are summed, over the head's width.
  // Past the recipe's ratio, training diverges.
  const auto& entries = training.model.parameters.entries();
  const auto head = std::ranges::find(entries, "fc.weight", &Parameters::Entry::name);
  if (head == entries.end()) throw InputError("airbench's optimizers need a head named fc");
  const double summed =
      std::min(static_cast<double>(batch_size), static_cast<double>(head->shape[1]) * 2000 / 256);
  // At the recipe's first rate, a step takes 2e-6 of each weight for each sample.
  const auto sgd = [&](double rate) {
    return Sgd{.lr = rate * summed * muon.lr / airbench_muon.lr,
               .momentum = 0.85,
               .weight_decay = 2e-6 / rate,
               .nesterov = true};
  };
  const auto ends_early = [](double rate, const Progress& progress) {
    const double steps = std::ceil(static_cast<double>(progress.total_steps) * 3 / 8);
    return rate * std::max(1 - (static_cast<double>(progress.step - 1) / steps), 0.0);
  };
  training.optimizer = muon;
  training.companion.reset();
  training.groups = {{.patterns = {"whiten.bias"}, .optimizer = sgd(0.053), .schedule = ends_early},
                     {.patterns = {"*.bias"}, .optimizer = sgd(0.053)},
                     {.patterns = {"fc"}, .optimizer = sgd(0.67)}};
}

}  // namespace millrace
