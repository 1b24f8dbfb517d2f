// The manual's other snippets. Those that need a download or a data set are only compiled.

#include <cstring>
#include <iostream>

#include <catch2/catch_test_macros.hpp>

#include <millrace/millrace.hpp>

namespace mr = millrace;

namespace manual {

mr::Image black_and_white(mr::Image image) {
  return image;
}

void training_graph(const mr::Sampler& sampler, const mr::DatasetPtr& train,
                    const mr::DatasetPtr& test, const mr::Devices& devices,
                    const mr::BatchShape& shape, const mr::Training& training) {
#include "training_graph.inc"
}

mr::BatchShape image_input(const mr::Sampler& sampler) {
#include "image_input.inc"
  return shape;
}

auto generation(const std::vector<std::int32_t>& prompt) {
#include "generation.inc"
  return ids.size();
}

auto own_extension() {
#include "own_extension.inc"
  return summary.steps;
}

void on_ranks(std::int64_t size, mr::Graph& graph, const mr::Flow<mr::Step>& steps) {
#include "ranks_begin.inc"
#include "ranks_end.inc"
}

auto text_input() {
#include "text_input.inc"
  return sample.ids;
}

void optimizer_groups(mr::Training& training) {
#include "optimizer_groups.inc"
}

void hub_weights() {
#include "hub_weights.inc"
}

void own_profile(mr::Graph& graph) {
#include "own_profile.inc"
}

mr::StageOptions own_cure() {
#include "own_cure.inc"
  return blurring;
}

#include "own_wire.inc"

TEST_CASE("the manual's graph fits a run") {
  const mr::App app{.name = "levels",
                    .data = {.placeholder = [](auto&) { return mr::ModelDescription(); }},
                    .wire = wire};
  const mr::Graph graph = mr::sketch_graph(app, {.devices = "cpu"});
  CHECK_NOTHROW(graph.check());
  CHECK(graph.stage_names().at(2) == "decode");
}

TEST_CASE("the manual's models are sound") {
#include "convolutional_model.inc"
#include "gpt2_training.inc"
  CHECK(model.parameters.elements() == (16 * 3 * 9) + 16 + (2 * 16) + (16 * 10) + 10);
  CHECK_NOTHROW(training.check());
}

TEST_CASE("the manual's transformer block has the right gradients") {
#include "transformer_block.inc"
  const mr::Tensor batch = mr::host_tensor({2, 3, 64});
  mr::Random random(1);
  mr::normal_with(1)(batch.span<float>(), random);
  const mr::GradientReport report = mr::check_gradients(model, batch);
  INFO(to_text(report));
  CHECK(report.passed());
}

TEST_CASE("the manual's airbench is sound") {
#include "airbench_training.inc"
  CHECK_NOTHROW(training.check());
}

TEST_CASE("the manual's ViT is sound") {
#include "vit_training.inc"
  CHECK_NOTHROW(training.check());
}

TEST_CASE("the manual's transform darkens an image") {
  const std::vector<std::byte> pixels(200 * 200, std::byte{200});
  const mr::Record record{.bytes = pixels, .height = 200, .width = 200, .channels = 1};
  mr::Random random(1);
#include "own_transform.inc"
  CHECK(image.height == 176);
  CHECK(image.pixels[0] >= 100);
  CHECK(image.pixels[0] < 200);
}

}  // namespace manual
