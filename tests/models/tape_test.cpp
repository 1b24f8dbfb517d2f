#include <numeric>

#include <millrace/models/detail/replica.hpp>
#include <millrace/models/layers.hpp>

#include "devices/support/rig.hpp"
#include "models/fixture_model.hpp"

namespace millrace::testing {
namespace {

/// A model on the test device, with the fixture's first batch.
class Bench {
 public:
  explicit Bench(Training training)
      : training_(std::move(training)), replica_(rig_.device().shared_from_this(), training_) {
    const Fixture batch = Fixture("training")["batches"].items()[0];
    Values keys(rows);
    std::iota(keys.begin(), keys.end(), 1);
    batch_ = {rig_.put(batch["inputs"], DType::f32), rig_.put(batch["targets"], DType::i32),
              rig_.put(keys, DType::i64)};
  }

  Values outputs(const Weights& weights) {
    replica_.store().load({weights});
    return download(replica_.predict(batch_));
  }

  double mean_loss(const Weights& weights) {
    replica_.store().load({weights});
    replica_.begin_step();
    replica_.forward(batch_, rows);
    return download(replica_.store().totals())[ops::AccumulateMetrics::loss_sum] / rows;
  }

  /// Each is read the moment that its bucket is handed out, so one that is sent early shows.
  std::map<std::string, Values> gradients(const Weights& weights) {
    mean_loss(weights);
    const detail::Layout& layout = replica_.store().layout();
    std::map<std::string, Values> found;
    for (std::size_t bucket = 0; bucket < layout.buckets.size(); ++bucket) {
      replica_.backward_through(bucket);
      for (const int parameter : layout.buckets[bucket].parameters) {
        found[training_.model.parameters.entries()[parameter].name] =
            download(layout.places[parameter].in(replica_.store().gradients()));
      }
    }
    return found;
  }

 private:
  static constexpr int rows = 12;

  Values download(const TensorView& tensor) {
    std::vector<float> values(tensor.elements());
    rig_.device().download(tensor, values.data());
    return {values.begin(), values.end()};
  }

  Rig rig_;
  Training training_;
  detail::Replica replica_;
  detail::BatchTensors batch_;
};

TEST_CASE("an MLP's outputs and every gradient are PyTorch's", "[training]") {
  const Fixture expected = Fixture("training")["first_step"];
  Training training = fixture_training();
  training.bucket_bytes = GENERATE(1, 1 << 20);
  const Weights weights = training.initial->weights;
  Bench bench(training);
  constexpr Tolerance tolerance{2e-7, 2e-6};
  CHECK_CLOSE(bench.outputs(weights), expected["outputs"].values(), tolerance);
  auto gradients = bench.gradients(weights);
  for (const std::string& name : expected["gradients"].keys()) {
    CAPTURE(name);
    CHECK_CLOSE(gradients[name], expected["gradients"][name].values(), tolerance);
  }
}

TEST_CASE("gradients through branches, a shared layer and dropout match differences",
          "[training]") {
  Training training{.bucket_bytes = 1};
  Parameters& parameters = training.model.parameters;
  const Linear stem(parameters, "stem", 6, 4, {.bias = false});
  const Linear unused(parameters, "unused", 4, 4);
  const Linear shared(parameters, "shared", 4, 4);
  const Linear head(parameters, "head", 4, 3);
  training.model.forward = [=](Tape& tape, const Value& input) {
    const Value x = stem(tape, input);
    unused(tape, x);
    const Value y = add(tape, x, dropout(tape, shared(tape, relu(tape, x)), 0.3F));
    return head(tape, flatten(tape, add(tape, shared(tape, y), add(tape, y, y))));
  };
  const Weights weights = parameters.initial_weights(3);
  Bench bench(training);

  for (const auto& [name, gradient] : bench.gradients(weights)) {
    CAPTURE(name);
    // The first three of each: every difference costs two passes.
    Values differences;
    for (float& weight : weights.at(name).span<float>().first(3)) {
      constexpr float step = 1.0F / 512;
      const float before = std::exchange(weight, weight + step);
      const double above = bench.mean_loss(weights);
      weight = before - step;
      differences.push_back((above - bench.mean_loss(weights)) / (2 * step));
      weight = before;
    }
    CHECK_CLOSE(Values(gradient.begin(), gradient.begin() + 3), differences, {.absolute = 2e-4});
  }
}

}  // namespace
}  // namespace millrace::testing
