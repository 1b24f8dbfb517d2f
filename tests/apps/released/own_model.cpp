// A data set and a model of your own: learns which of three rings a point lies on.

#include <complex>
#include <cstring>
#include <iostream>

#include <millrace/millrace.hpp>

namespace mr = millrace;

struct Point {
  std::array<float, 2> place;
  std::int32_t ring;
};

void pack_sample(const Point& point, const mr::TensorView& input, const mr::TensorView& target) {
  std::memcpy(input.data, point.place.data(), input.bytes());
  *target.as<std::int32_t>() = point.ring;
}

Point point_at(std::int64_t index) {
  mr::Random random(index);
  const auto ring = static_cast<std::int32_t>(random.below(3));
  const auto place = std::polar(1 + ring + (0.1 * random.normal()), random.uniform(0, 6.283));
  return {{static_cast<float>(place.real()), static_cast<float>(place.imag())}, ring};
}

mr::Model two_layers() {
  mr::Model model;
  const mr::Linear hidden(model.parameters, "hidden", 2, 64, {.activation = mr::Activation::relu});
  const mr::Linear head(model.parameters, "head", 64, 3);
  model.forward = [=](mr::Tape& tape, const mr::Value& points) {
    return head(tape, hidden(tape, normalize(tape, points)));
  };
  return model;
}

int main() {
  const mr::Devices devices = mr::open_devices("auto");
  const mr::Sampler sampler(
      4000, {.batch_size = 50, .epochs = 5, .replicas = static_cast<int>(devices.size())});
  const mr::BatchShape shape{{2}, mr::DType::f32, {}, mr::DType::i32, sampler.share_sizes()};
  const mr::Training training{.model = two_layers(), .optimizer = mr::Adam{.lr = 0.02}};

  mr::Graph graph;
  const auto batches = graph.source("sample", mr::SampleSource(sampler))
                           .then("make", point_at, mr::parallel)
                           .then("batch", mr::Batcher<Point>(devices, shape));
  const auto steps = mr::data_parallel(batches, mr::Replicas(devices, training, shape));
  steps.sink("print", [](const mr::Step& step) {
    if (step.ticket.ends_epoch) std::cout << "accuracy " << step.epoch.at("train_acc") << '\n';
  });
  graph.run();
}
