// The snippets of docs/reference/extending.md, together in one run.

#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/millrace.hpp>

namespace mr = millrace;

namespace {

#include "biased_attention.inc"
#include "own_dataset.inc"
#include "own_layer.inc"
#include "own_op.inc"

void launch_product(const float*, const float*, float, float*, std::int64_t, void*) {
  throw std::logic_error("a CPU must not call the CUDA body");
}

mr::Model model_with_own_parts() {
  mr::Model model;
  const mr::Linear hidden(model.parameters, "hidden", 64, 8);
  const Gain gain(model.parameters, "gain", 8);
  const mr::Linear head(model.parameters, "head", 8, 2);
  model.forward = [=](mr::Tape& tape, const mr::Value& images) {
    const mr::Value x = hidden(tape, flatten(tape, normalize(tape, images, 0.01F)));
    return head(tape, gain(tape, square(tape, x)));
  };
  return model;
}

/// Each epoch's figures.
auto train_on_squares(const std::string& device_names, mr::DType real) {
  mr::Training training{.model = model_with_own_parts(), .real = real};
#include "own_loss.inc"
#include "own_metric.inc"
#include "own_optimizer.inc"
#include "own_schedule.inc"

  const mr::Devices devices = mr::open_devices(device_names);
  const mr::DatasetPtr squares = std::make_shared<Squares>();
  const mr::Sampler sampler(squares->size(), {.batch_size = 10,
                                              .epochs = 3,
                                              .replicas = static_cast<int>(devices.size()),
                                              .evaluations = {{"val", 0, squares->size()}}});
  const mr::BatchShape shape = mr::image_batches(8, 8, 1, sampler.share_sizes());
  mr::Graph graph;
  const auto batches = graph.source("sample", mr::SampleSource(sampler))
                           .then("read", mr::Reader{{squares}})
                           .then("decode", mr::DecodePixels{8, 8})
                           .then("batch", mr::Batcher<mr::Image>(devices, shape));
  std::vector<decltype(mr::Step::epoch)> epochs;
  mr::data_parallel(batches, mr::Replicas(devices, training, shape))
      .sink("keep", [&](const mr::Step& step) {
        if (step.ticket.ends_epoch) epochs.push_back(step.epoch);
      });
  graph.run();
  return epochs;
}

TEST_CASE("the manual's layer and op have the right gradients") {
  const mr::GradientReport report =
      mr::check_gradients(model_with_own_parts(), mr::random_tensor({4, 64}));
  INFO(to_text(report));
  CHECK(report.passed());
}

TEST_CASE("the manual's data set, loss, metric, optimizer and schedule train a model") {
  const auto epochs = train_on_squares("cpu:3", GENERATE(mr::DType::f32, mr::DType::bf16));
  REQUIRE(epochs.size() == 3);
  CHECK(epochs[2].at("val_acc") == 1);
  CHECK(epochs[2].at("val_loss") < epochs[0].at("val_loss"));
  CHECK(epochs[2].at("val_margin") > 0.5);
  CHECK(std::abs(epochs[2].at("learning_rate") - 0.025) < 1e-8);
}

TEST_CASE("a metric of one's own does not depend on the devices") {
  const double on_one = train_on_squares("cpu", mr::DType::f32)[2].at("val_margin");
  const double on_three = train_on_squares("cpu:3", mr::DType::f32)[2].at("val_margin");
  CHECK(std::abs(on_three / on_one - 1) < 1e-4);
}

}  // namespace

TEST_CASE("the manual's attention with a bias passes the gradient checker") {
  mr::Model model;
  const mr::Parameter bias = model.parameters.add("bias", {2, 3, 3}, mr::normal_with(1));
  model.forward = [=](mr::Tape& tape, const mr::Value& x) {
    return biased_attention(tape, select(tape, x, 1, 0), select(tape, x, 1, 1),
                            select(tape, x, 1, 2), bias);
  };
  CHECK(mr::check_gradients(model, mr::random_tensor({2, 3, 2, 3, 4})).passed());
}
