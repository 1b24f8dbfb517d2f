#include <algorithm>
#include <limits>

#include <millrace/models/weight_import.hpp>

#include "datasets/helpers.hpp"

namespace millrace::testing {
namespace {

using Names = std::vector<std::string>;

struct Net {
  int blocks = 2;
  std::int64_t stem = 7, kernel = 3, classes = 10;

  Parameters parameters() const {
    Parameters all;
    all.add("conv1.weight", {4, 3, stem, stem}, uniform_within(1));
    for (int i = 0; i < blocks; ++i) {
      all.add("layer1." + std::to_string(i) + ".conv1.weight", {4, 4, kernel, kernel},
              uniform_within(1));
    }
    all.add("fc.weight", {classes, 4}, uniform_within(1));
    all.add("fc.bias", {classes}, uniform_within(1));
    return all;
  }
  Weights weights() const { return parameters().initial_weights(99); }
};

bool same(const Tensor& one, const Tensor& other) {
  return one.shape == other.shape && std::ranges::equal(one.span<float>(), other.span<float>());
}

Weights prefixed(const std::string& prefix, const Weights& weights) {
  Weights renamed;
  for (const auto& [name, tensor] : weights) renamed[prefix + name] = tensor;
  return renamed;
}

void check_misfit(const Weights& given, const Names& parts) {
  check_refused([&] { import_weights(Net{}.parameters(), given, 0, {"fc", "conv1"}); }, parts);
}

TEST_CASE("weights that fit are all loaded, under any wrapper's prefix") {
  const Weights given = Net{}.weights();
  for (const char* prefix :
       {"", "module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."}) {
    const auto result = import_weights(Net{}.parameters(), prefixed(prefix, given), 0, {"fc"});
    CHECK(result.report() == "Loaded all 5 tensors.");
    REQUIRE(result.weights.size() == 5);
    for (const auto& [name, tensor] : given) CHECK(same(result.weights.at(name), tensor));
  }
}

TEST_CASE("a compiled part is unwrapped, and a model's own 'module' is not") {
  Parameters parameters;
  parameters.add("module.weight", {1}, {});
  parameters.add("body.weight", {1}, {});
  const Weights given{{"module.module.weight", host_tensor({1})},
                      {"module.body._orig_mod.weight", host_tensor({1})}};
  CHECK(import_weights(parameters, given, 0, {}).loaded == Names{"module.weight", "body.weight"});
}

TEST_CASE("replaceable tensors that do not fit start as the seed has them") {
  const Parameters parameters = Net{.stem = 3}.parameters();
  Weights given = Net{.classes = 1000}.weights();
  given.erase("fc.bias");
  given["fc.scale"] = host_tensor({1});
  const auto result = import_weights(parameters, given, 5, {"fc", "conv1"});

  parameters.check_fit(result.weights);
  CHECK(result.loaded == Names{"layer1.0.conv1.weight", "layer1.1.conv1.weight"});
  CHECK(result.left_out == Names{"conv1.weight", "fc.weight", "fc.bias"});
  CHECK(result.unused == Names{"fc.scale"});
  const Weights initial = parameters.initial_weights(5);
  for (const auto& name : result.left_out) CHECK(same(result.weights.at(name), initial.at(name)));
  for (const auto& name : result.loaded) CHECK(same(result.weights.at(name), given.at(name)));
  CHECK(result.report() ==
        "Loaded 2 of 5 tensors; the model has no use for fc.scale.\n"
        "Left out, to start from initial values: conv1.weight ([4, 3, 7, 7] in the file, "
        "[4, 3, 3, 3] in the model), fc.weight ([1000, 4] in the file, [10, 4] in the model), "
        "fc.bias (not in the file, [10] in the model).");
}

TEST_CASE("a report lists only the first few names") {
  const WeightImport result{.loaded = {"x", "y"}, .unused = {"a", "b", "c", "d", "e", "f"}};
  CHECK(result.report() == "Loaded all 2 tensors; the model has no use for a, b, c, d and 2 more.");
}

TEST_CASE("the weights of another model are refused, with the tensor at fault") {
  check_misfit(Net{.kernel = 1}.weights(),
               {"'layer1.0.conv1.weight' is [4, 4, 1, 1] in the file, [4, 4, 3, 3] in the model"});
  check_misfit(Net{.blocks = 3}.weights(), {"deeper model", "'layer1.2.conv1.weight'"});
  check_misfit(Net{.blocks = 3, .kernel = 1}.weights(), {"[4, 4, 1, 1]", "deeper model"});
  check_misfit(Net{.blocks = 1}.weights(), {"'layer1.1.conv1.weight' is not in", "shallower"});
  check_misfit(prefixed("net.", Net{}.weights()), {"no name is the same", "'net.conv1.weight'"});
  Weights gated = Net{}.weights();
  gated["layer1.0.se.weight"] = host_tensor({4});
  check_misfit(gated, {"another architecture", "layer1.0.se.weight"});
  check_misfit({}, {"no weights"});
  check_refused([] { import_weights(Net{}.parameters(), Net{.classes = 3}.weights(), 0, {}); },
                {"'fc.weight' is [3, 4] in the file, [10, 4] in the model"});
}

TEST_CASE("weights that are ambiguous or not finite are refused") {
  Weights given = Net{}.weights();
  given["fc.bias"].span<float>()[9] = std::numeric_limits<float>::quiet_NaN();
  check_misfit(given, {"'fc.bias' holds nan"});
  given["module.fc.bias"] = host_tensor({10});
  check_misfit(given, {"'fc.bias' twice"});
}

}  // namespace
}  // namespace millrace::testing
