#include "stages/convnets.hpp"

#include <cmath>
#include <utility>

#include <millrace/models/batch_norm.hpp>
#include <millrace/models/resnet.hpp>

#include "fixtures/fixture.hpp"

namespace millrace::testing {
namespace {

constexpr std::int64_t classes = 7;

double noise(std::uint64_t key, std::int64_t index) {
  return (static_cast<double>(Random(key).at(index) >> 40U) / 0x1p23) - 1;
}

Model other_layers() {
  Model model;
  const Convolution first(model.parameters, "first", 3, 5, {.window = {3}});
  const Convolution shared(model.parameters, "shared", 5, 5, {.window = {.size = 3, .padding = 1}});
  const BatchNorm norm(model.parameters, "norm", 5, {.epsilon = 0.01F});
  const Linear head(model.parameters, "fc", 5, classes);
  model.forward = [=](Tape& tape, const Value& input) {
    const Value x = average_pool(tape, first(tape, normalize_images(tape, input, {})), {3, 2, 1});
    return head(tape, global_average_pool(tape, shared(tape, norm(tape, shared(tape, x), x))));
  };
  return model;
}

Model model_of(const Fixture& recorded) {
  if (!recorded.has("depth")) return other_layers();
  return resnet({.depth = static_cast<int>(recorded["depth"].number()),
                 .classes = classes,
                 .small_stem = recorded["small_stem"].number() != 0,
                 .width = static_cast<std::int64_t>(recorded["width"].number())});
}

Weights first_weights(const Parameters& parameters, std::uint64_t seed) {
  Weights weights = parameters.initial_weights(0);
  for (std::uint64_t key = seed * 1000; const auto& [name, tensor] : weights) {
    const bool is_vector = tensor.shape.rank() == 1;
    const auto fan_in = static_cast<double>(tensor.shape.with(0, 1).elements());
    const double reach = is_vector ? 0.25 : std::sqrt(3 / fan_in);
    const double centre = !is_vector ? 0 : name.ends_with("mean") ? 0.25 : 0.5;
    for (std::int64_t i = 0; float& value : tensor.span<float>()) {
      value = static_cast<float>(centre + (reach * noise(key, i++)));
    }
    ++key;
  }
  return weights;
}

}  // namespace

Experiment recorded_convnet(const std::string& name) {
  const Fixture recorded = Fixture("convnets")["cases"][name];
  return recorded_convnet(recorded, model_of(recorded));
}

Experiment recorded_convnet(const Fixture& recorded, Model model) {
  const auto rows = static_cast<std::int64_t>(recorded["rows"].number());
  const auto sides = recorded["image"].values_as<std::int64_t>();
  const Shape image{sides[0], sides[1], 3};

  Training training{.model = std::move(model),
                    .loss = CrossEntropy{0.05F},
                    .optimizer = Sgd{.lr = 0.002, .momentum = 0.9, .weight_decay = 0.02},
                    .clip_norm = recorded.number_or("clip_norm", 0),
                    .shares_statistics = true};
  for (const Fixture& pattern : recorded["frozen"].items())
    training.frozen.push_back(pattern.text());
  training.initial = {first_weights(training.model.parameters,
                                    static_cast<std::uint64_t>(recorded["seed"].number()))};
  const auto example = [image](const Ticket& ticket, std::int64_t row) {
    const bool is_skipped = ticket.epoch == 3 && row == 1;
    return random_image(image, (100 * ticket.epoch) + row,
                        is_skipped ? -1 : (ticket.epoch + (3 * row)) % classes);
  };
  return {.training = training,
          .size = rows,
          .example = example,
          .image = image,
          .sampling = {.batch_size = rows, .epochs = 10, .saves_each_epoch = false}};
}

std::vector<double> digests_of(const Weights& weights) {
  std::vector<double> digests;
  for (const auto& [name, tensor] : weights) {
    double sum = 0;
    for (std::int64_t i = 0; const float value : tensor.span<float>()) {
      sum += value * noise(500 + digests.size(), i++);
    }
    digests.push_back(sum / std::sqrt(static_cast<double>(tensor.elements())));
  }
  return digests;
}

Example random_image(const Shape& shape, std::uint64_t key, std::int64_t target) {
  Example example{std::vector<float>(shape.elements()), {static_cast<double>(target)}};
  Random random(key);
  for (float& value : example.input) value = static_cast<float>((random.next() >> 40U) % 256);
  return example;
}

}  // namespace millrace::testing
