// Runs a ResNet on normalised images, through the public API.
//
//     resnet_logits OWNER/NAME                        prints where that model's weights are
//     resnet_logits WEIGHTS DEPTH IMAGES LOGITS       "images" [n, height, width, 3] to "logits"

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include <millrace/datasets/hub.hpp>
#include <millrace/models/resnet.hpp>
#include <millrace/models/safetensors.hpp>
#include <millrace/models/weight_import.hpp>
#include <millrace/pipeline/graph.hpp>
#include <millrace/stages/data_parallel.hpp>

namespace mr = millrace;

namespace {

struct Normalised {
  mr::TensorView values;
};

void pack_sample(const Normalised& image, const mr::TensorView& input,
                 const mr::TensorView& target) {
  std::ranges::copy(image.values.span<float>(), input.as<float>());
  *target.as<std::int32_t>() = 0;
}

mr::Tensor logits_of(const mr::Weights& weights, int depth, const mr::Tensor& images) {
  const std::int64_t classes = weights.at("fc.bias").shape[0];
  const bool small_stem = weights.at("conv1.weight").shape[-1] == 3;
  mr::Training training{mr::resnet({.depth = depth, .classes = classes, .small_stem = small_stem})};
  training.initial = {mr::import_weights(training.model.parameters, weights, 0, {}).weights};

  const std::int64_t count = images.shape[0];
  const mr::Sampler sampler(0, {.epochs = 0, .evaluations = {{"logits", 0, count, true}}});
  const mr::BatchShape shape{.input = mr::Shape(images.shape.extents().subspan(1)),
                             .input_type = mr::DType::f32,
                             .rows = sampler.share_sizes()};
  const mr::Devices devices = mr::open_devices("cpu");
  mr::Tensor logits = mr::host_tensor({count, classes});
  float* next = logits.as<float>();

  mr::Graph graph;
  const auto batches =
      graph.source("sample", mr::SampleSource(sampler))
          .then("read", [&](std::int64_t index) { return Normalised{images.rows(index, 1)}; })
          .then("batch", mr::Batcher<Normalised>(devices, shape));
  mr::data_parallel(batches, mr::Replicas(devices, training, shape))
      .sink("collect",
            [&](const mr::Step& step) { next = std::ranges::copy(step.outputs, next).out; });
  graph.run();
  return logits;
}

}  // namespace

int main(int count, char** values) try {
  const std::vector<std::string> arguments(values + 1, values + count);
  if (arguments.size() == 1) {
    mr::fetch_hub_file(arguments[0], "config.json");
    std::cout << mr::fetch_hub_file(arguments[0], "model.safetensors").string();
    return 0;
  }
  const mr::Tensor logits =
      logits_of(mr::read_safetensors(arguments.at(0)).weights, std::stoi(arguments.at(1)),
                mr::read_safetensors(arguments.at(2)).weights.at("images"));
  mr::write_safetensors(arguments.at(3), {.weights = {{"logits", logits}}});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
