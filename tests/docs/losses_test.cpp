// The snippets of docs/reference/losses.md, together in one app.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/millrace.hpp>

#include "support/files.hpp"

namespace mr = millrace;

namespace {

#include "named_batch.inc"

struct Labels final : mr::Dataset {
  std::int64_t size() const override { return 120; }
  mr::Record get(std::int64_t index) const override {
    return {.label = static_cast<std::int32_t>(index % 3)};
  }
};

/// The image shows the class, and the camera where the box is.
Scene scene_of(const mr::Record& record) {
  const auto place = static_cast<float>(record.label);
  Scene scene{std::vector<std::uint8_t>(64), {place, 1}, record.label, {place, 0, 1, 1}};
  scene.pixels.at(record.label) = 255;
  return scene;
}

mr::Flow<mr::Step> wire_scenes(mr::Graph& graph, const mr::Run& run) {
  const mr::BatchShape shape = run.sized(scenes);
  const auto batches = graph.source("sample", run.sampler())
                           .then("read", mr::Reader{run.datasets()})
                           .then("decode", scene_of)
                           .then("batch", mr::Batcher<Scene>(run.devices(), shape));
  mr::Objective training{.model = two_heads()};
#include "composed_loss.inc"
  return run.data_parallel(batches, shape, training);
}

TEST_CASE("the manual's two heads learn a class and a box, and predict both") {
  const mr::testing::ScratchFolder folder;
  const auto open = [](const mr::TrainOptions&, const mr::ModelDescription&) -> mr::Data {
    return {.train = std::make_shared<Labels>(), .classes = {"a", "b", "c"}};
  };
  mr::App app{.name = "scenes", .data = {open}, .wire = wire_scenes};
  app.recipes = {{.epochs = 20, .batch_size = 12, .optimizer = "adam", .lr = 0.005}};
  mr::TrainOptions options = mr::recipe(app);
  options.out = (folder / "run").string();
  options.devices = "cpu:3";
  mr::train(app, options);

  const auto predictions = mr::predict(app, options.out, {"any"});
  const mr::Prediction& last = predictions.at(119);
  CHECK(last.label == "c");
  REQUIRE(last.outputs.size() == 1);
  CHECK(std::abs(last.outputs[0].values.at(0) - 2) < 0.2);
  CHECK(std::abs(predictions[0].outputs[0].values.at(0)) < 0.2);
  using Catch::Matchers::ContainsSubstring;
  CHECK_THAT(mr::to_text(std::vector{last}), ContainsSubstring("%); box "));
  CHECK_THAT(mr::to_json(std::vector{last}),
             ContainsSubstring(R"("outputs":{"box":{"shape":[4],"values":[)"));

  options.out = (folder / "balanced").string();
  options.balance = "loss";
  CHECK_THROWS_WITH(mr::train(app, options), ContainsSubstring("a class as the only target"));
  app.data.open = [](const mr::TrainOptions&, const mr::ModelDescription&) -> mr::Data {
    return {.train = std::make_shared<Labels>(), .classes = {"a"}, .has_record_labels = false};
  };
  CHECK_THROWS_WITH(mr::train(app, options), ContainsSubstring("one class for each sample"));
}

}  // namespace
