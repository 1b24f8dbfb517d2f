#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/layout.hpp>
#include <millrace/models/gpt2.hpp>
#include <millrace/models/mlp.hpp>
#include <millrace/models/resnet.hpp>
#include <millrace/models/scores.hpp>

#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

Training mnist_training() {
  return {.model = mlp({.widths = {784, 64, 64, 10}})};
}

TEST_CASE("a linear layer starts as PyTorch's does, and the seed decides how") {
  const Parameters parameters = mnist_training().model.parameters;
  CHECK(parameters.elements() == 55'050);
  const Weights weights = parameters.initial_weights(0);
  const auto values = weights.at("fc1.weight").span<float>();
  const auto [least, most] = std::ranges::minmax(values);
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  const double bound = 1.0 / 28;
  CHECK_CLOSE(std::vector<double>{least, most, std::sqrt(3 * squares / values.size())},
              std::vector{-bound, bound, bound}, {.relative = 0.01});
  CHECK(std::ranges::equal(values, parameters.initial_weights(0).at("fc1.weight").span<float>()));
  CHECK(values[0] != parameters.initial_weights(1).at("fc1.weight").as<float>()[0]);
  CHECK(weights.at("fc2.bias").as<float>()[0] != weights.at("fc3.bias").as<float>()[0]);
}

TEST_CASE("a pattern picks whole names and modules") {
  CHECK(name_matches("fc1", "fc1.weight"));
  CHECK(name_matches("*.bias", "h.0.mlp.bias"));
  CHECK(name_matches("fc[12]", "fc2.bias"));
  CHECK_FALSE(name_matches("fc1", "fc10.weight"));
}

TEST_CASE("what cannot be trained is refused with its name") {
  Training training = mnist_training();
  const auto refused = [&](const char* text) {
    CHECK_THROWS_WITH(training.check(), ContainsSubstring(text));
  };
  SECTION("a pattern") {
    training.frozen = {"conv1"};
    refused("'conv1' matches no parameter; the model has fc1.weight");
  }
  SECTION("all frozen") {
    training.frozen = {"*"};
    refused("nothing to train");
  }
  SECTION("a rate") {
    training.optimizer = Adam{.lr = NAN};
    refused("learning rate");
  }
  SECTION("a vector for Muon") {
    training.optimizer = Muon{};
    refused("muon takes only matrices and filters, but 'fc1.bias' is [64]");
  }
  SECTION("weights") {
    training.initial = {mlp({.widths = {784, 64, 32, 10}}).parameters.initial_weights(0)};
    refused("'fc2.weight' is f32[32, 64] in the weights, but f32[64, 64] in the model");
  }
  SECTION("an optimizer") {
    training.initial = {training.model.parameters.initial_weights(0), OptimizerState{"adam"}};
    refused("trained with adam, not sgd");
  }
}

TEST_CASE("buckets tile the gradients, in backward's order, whatever the groups") {
  Training training = mnist_training();
  training.bucket_bytes = GENERATE(1, 10'000, 1'000'000);
  training.groups = {{.patterns = {"*.bias"}}};
  training.frozen = {"fc2.weight"};
  const detail::Layout layout(training);

  std::vector<int> covered(layout.trained_end);
  int previous = 99;
  for (const auto& bucket : layout.buckets) {
    for (std::int64_t i = 0; i < bucket.elements; ++i) ++covered.at(bucket.offset + i);
    if (bucket.parameters.empty()) continue;
    CHECK(std::ranges::min(bucket.parameters) < previous);
    previous = std::ranges::min(bucket.parameters);
    for (const int parameter : bucket.parameters) {
      const auto& place = layout.places[parameter];
      CHECK(place.offset % detail::Layout::alignment == 0);
      CHECK(place.offset >= bucket.offset);
      CHECK(place.offset + place.shape.elements() <= bucket.offset + bucket.elements);
    }
  }
  CHECK(std::ranges::count(covered, 1) == layout.trained_end);
  CHECK(layout.places[2].offset >= layout.trained_end);
  CHECK(layout.groups.size() == 2);
}

TEST_CASE("updates begin early only if they need no norm and the optimizer is elementwise") {
  Training training = mnist_training();
  training.bucket_bytes = 10'000;
  const detail::Layout early(training);
  CHECK(early.buckets[0].elements == early.metrics().elements);
  CHECK(early.updates.size() > 1);
  CHECK(early.updates.size() == early.buckets.size() - 1);
  CHECK(detail::Layout(training, false).buckets.size() == 1);

  SECTION("clipping") {
    training.clip_norm = 1;
  }
  SECTION("loss scaling") {
    training.real = DType::f16;
  }
  SECTION("an optimizer") {
    training.optimizer.is_elementwise = false;
  }
  const detail::Layout late(training);
  REQUIRE(late.updates.size() == 1);
  CHECK(late.updates[0].buckets == late.buckets.size());
}

TEST_CASE("Muon gets the hidden matrices, each whole and as soon as its bucket is reduced") {
  Training training{.optimizer = Muon{}, .companion = AdamW{}, .bucket_bytes = 1000};
  using Names = std::vector<std::string>;
  Names expected;
  SECTION("the last matrix is the head") {
    training.model = mnist_training().model;
    expected = {"fc1.weight", "fc2.weight"};
  }
  SECTION("unless that is a vocabulary") {
    training.model = gpt2({1, 2, 16, 8, 30});
    training.groups = {{.patterns = {"*.attn.*"}, .rate_scale = 2},
                       {.patterns = {"*.c_fc"}, .optimizer = Sgd{}}};
    expected = {"transformer.h.0.attn.c_attn.weight", "transformer.h.0.attn.c_proj.weight",
                "transformer.h.0.mlp.c_proj.weight"};
  }
  const detail::Layout layout(training);
  Names found;
  for (const auto& update : layout.updates) {
    for (const auto& piece : update.pieces) {
      for (const ops::MatrixPlace& matrix : piece.matrices) {
        CHECK(matrix.offset + matrix.elements() <= piece.elements);
        const auto place = std::ranges::find(layout.places, piece.offset + matrix.offset,
                                             &detail::Layout::Place::offset);
        found.push_back(training.model.parameters.entries().at(place - layout.places.begin()).name);
      }
    }
  }
  std::ranges::sort(found);
  CHECK(found == expected);
  CHECK(layout.updates.size() == layout.buckets.size() - 1);
}

// Backward is taken to be as slow for each weight, although the layers that it reaches first really
// have the most weights for their work.
TEST_CASE("most of a ResNet's all-reduce hides behind a backward that takes twice as long") {
  Training training{.model = resnet({.depth = GENERATE(18, 50)})};
  SECTION("one group") {}
  SECTION("no decay on batch norms") {
    training.groups = {{.patterns = {"*bn*", "*.bias"}}};
  }
  SECTION("the last layers apart") {
    training.groups = {{.patterns = {"layer4.*", "fc.*"}}};
  }
  const detail::Layout layout(training);

  std::int64_t link_is_free = 0;
  for (const auto& bucket : layout.buckets | std::views::drop(1)) {
    std::int64_t ready = 0;
    for (const auto& place :
         layout.places | std::views::drop(std::ranges::min(bucket.parameters))) {
      if (place.learns()) ready += 2 * place.shape.elements();
    }
    link_is_free = std::max(link_is_free, ready) + bucket.elements;
  }
  const std::int64_t link = training.model.parameters.elements();
  CHECK(link_is_free - (2 * link) < link / 5);
  CHECK(layout.buckets.back().elements < link / 20);
  CHECK(layout.buckets.size() < 20);
}

TEST_CASE("the ResNets have as many parameters as torchvision's") {
  CHECK(resnet({.depth = 18}).parameters.elements() == 11'689'512);
  CHECK(resnet({.depth = 34}).parameters.elements() == 21'797'672);
  CHECK(resnet({.depth = 50}).parameters.elements() == 25'557'032);
  CHECK(resnet({.depth = 101}).parameters.elements() == 44'549'160);
  CHECK(resnet({.depth = 152}).parameters.elements() == 60'192'808);
  CHECK(resnet({.classes = 10, .small_stem = true}).parameters.elements() == 11'173'962);
  CHECK_THROWS_WITH(resnet({.depth = 100}), ContainsSubstring("50, 101 or 152, not 100"));
}

TEST_CASE("a ResNet starts as torchvision's does") {
  const Weights weights = resnet({.width = 16}).parameters.initial_weights(1);
  const Tensor& filter = weights.at("layer4.0.conv1.weight");
  REQUIRE(filter.shape == Shape{128, 64, 3, 3});
  std::vector<double> moments(4);
  for (const float value : filter.span<float>()) {
    const double standard = value / std::sqrt(2.0 / (128 * 9));
    for (int i = 0; i < 4; ++i) moments[i] += std::pow(standard, i + 1) / (128 * 64 * 9);
  }
  CHECK_CLOSE(moments, std::vector{0, 1, 0, 3}, {.absolute = 0.04, .relative = 0.02});
  for (const auto& [name, value] :
       {std::pair{"weight", 1}, {"bias", 0}, {"running_mean", 0}, {"running_var", 1}}) {
    CHECK(std::ranges::count(weights.at(std::string("bn1.") + name).span<float>(), value) == 16);
  }
}

TEST_CASE("statistics alone are nothing to train") {
  const Training training{.model = resnet({.width = 1}), .frozen = {"*.weight", "*.bias"}};
  CHECK_THROWS_WITH(training.check(), ContainsSubstring("nothing to train"));
}

// Targets 0 0 0 1 1 2 and predictions 0 0 1 1 3 0, of five classes: class 2 is never predicted,
// class 3 is never the target, and class 4 does not occur.
TEST_CASE("macro scores are means over the classes that occur") {
  const std::vector<double> totals{3, 6, 3, 2, 1, 0, 0, 0, 3, 2, 0, 1, 0, 3, 2, 1, 0, 0};
  const Scores scores = scores_from(totals, true);
  CHECK(scores.samples == 6);
  const auto& metrics = scores.metrics;
  const double macro = ((2.0 / 3) + 0.5) / 4;
  CHECK_CLOSE(std::vector{metrics.at("loss"), metrics.at("accuracy"), metrics.at("precision"),
                          metrics.at("recall"), metrics.at("f1")},
              std::vector{0.5, 0.5, macro, macro, macro}, {.relative = 1e-15});
  // One class predicted for all: precision and recall differ.
  const auto skewed = scores_from(std::vector<double>{0, 4, 1, 1, 0, 4, 0, 1, 3}, true).metrics;
  CHECK(skewed.at("precision") == 0.125);
  CHECK(skewed.at("recall") == 0.5);
  CHECK(skewed.at("f1") == 0.2);
  // scikit-learn divides by zero where only one class is a target.
  CHECK(scores_from(std::vector<double>{0, 4, 3, 3, 0, 3, 1, 4, 0}, true).metrics.at("youden") ==
        0);
}

}  // namespace
}  // namespace millrace::testing
