// The real cuDNN plans the graphs of the shipped models, for GPUs that are only described to it.
// That shows that it has an engine for each, and nothing about what the engine computes.

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <dlfcn.h>
#include <fmt/format.h>

#include <millrace/devices/cuda/cudnn/engines.hpp>
#include <millrace/models/airbench.hpp>
#include <millrace/models/image_layers.hpp>
#include <millrace/models/resnet.hpp>

#include "described_gpu.hpp"
#include "recorder.hpp"

namespace millrace::testing {
namespace {

using namespace cuda::cudnn;

struct Precision {
  const char* name;
  DType type;
  bool tf32 = false;
};

constexpr Precision fp32{"fp32", DType::f32};
constexpr Precision tf32{"tf32", DType::f32, true};
constexpr Precision bf16{"bf16", DType::bf16};
constexpr Precision fp16{"fp16", DType::f16};

struct Batch {
  std::int64_t samples;
  std::int64_t side;
  bool trains;
};

/// Without some libcuda, the engines that cuDNN compiles at run time look unsupported.
bool load_a_driver() {
  const std::string stub = DRIVER_STUB;
  return dlopen("libcuda.so.1", RTLD_NOW) != nullptr ||
         (!stub.empty() && dlopen(stub.c_str(), RTLD_NOW) != nullptr);
}

void record(Recording& recording, const ResNetOptions& options, const Precision& precision,
            const std::vector<Batch>& batches) {
  const Model model = resnet(options);
  for (const Batch& batch : batches) {
    record_pass(model, {batch.samples, batch.side, batch.side, 3}, precision.type,
                {.tf32 = precision.tf32}, batch.trains, recording);
  }
}

/// Empty if all is well.
std::string fault_in(const Card& gpu, const Target& target, const Problem& problem) {
  const std::vector<Plan> plans = make_plans(target, problem);
  if (plans.empty()) return "no plan";
  // For some shapes, all that the heuristic offers is on tensor cores.
  const bool is_strict = problem.type == DType::f32 && !target.options.tf32;
  if (plans.front().is_fallback && !is_strict) return "only a fallback";
  if (plans.front().workspace_bytes > target.ample_workspace) return "too large a workspace";
  if (target.options.deterministic && plans.size() > 1) return "a choice by timing";
  const auto on_tensor_cores =
      std::ranges::count_if(plans, [](const Plan& plan) { return plan.engine.uses_tensor_cores; });
  if (is_strict && on_tensor_cores > 0) return "TF32 in strict f32";
  // A GeForce's tensor cores take TF32 no faster than its other cores take f32.
  const bool is_geforce = std::string_view(gpu.name).starts_with("rtx");
  const bool gains = problem.type != DType::f32 || (target.options.tf32 && !is_geforce);
  // A depthwise convolution is no matmul, and cuDNN has kernels of its own for it.
  if (problem.window.groups > 1 && problem.weight()[3] == 1) return "";
  if (gains && !target.options.deterministic && on_tensor_cores == 0) return "no tensor cores";
  return "";
}

void check_plans(const Card& gpu, const Precision& precision, const Recording& recording) {
  static const bool has_driver = load_a_driver();
  if (!has_driver) SKIP("neither a driver nor the toolkit's stub of one was found");
  if (gpu.capability == 100 && gpu.platform().version < 91200) {
    SKIP("before 9.12, cuDNN crashes on a convolution for a B200 that is only described");
  }
  const Descriptor description = describe_gpu(gpu);
  std::string faults;
  for (const bool deterministic : {false, true}) {
    const Target target{.options = {.tf32 = precision.tf32, .deterministic = deterministic},
                        .ample_workspace = ample_share_of(std::size_t{40} << 30U),
                        .description = description.get()};
    for (const Problem& problem : recording.problems) {
      CHECK(limit_on(problem, gpu.platform()).empty());
      const std::string fault = fault_in(gpu, target, problem);
      if (fault.empty()) continue;
      faults += fmt::format("{}{}: {}\n", to_string(problem),
                            deterministic ? ", deterministic" : "", fault);
    }
  }
  CAPTURE(gpu.name, precision.name, recording.problems.size(), faults);
  CHECK(faults.empty());
}

}  // namespace

TEST_CASE("cuDNN plans a step of ResNet-18") {
  const Card gpu = chosen_card();
  const Precision precision = GENERATE_COPY(gpu.usual_type() == DType::f16 ? fp16 : bf16, fp32);
  Recording recording;
  record(recording, {}, precision, {{256, 176, true}});
  // 11 convolutions in 3 passes, but for the stem's input gradient. The four stages' 3x3 input
  // gradients also add to a residual's.
  CHECK(recording.problems.size() == 32 + 4);
  // In 16 bits the stem is folded, in both its passes.
  const auto is_folded = [](const Problem& problem) { return problem.window == ops::Window{4, 1}; };
  CHECK(std::ranges::count_if(recording.problems, is_folded) ==
        (precision.type == DType::f32 ? 0 : 2));
  check_plans(gpu, precision, recording);
}

TEST_CASE("cuDNN plans a step of airbench, and its final evaluation") {
  const Card gpu = chosen_card();
  const Precision precision = GENERATE_COPY(gpu.usual_type() == DType::f16 ? fp16 : bf16, fp32);
  const bool trains = precision.type != DType::f32;
  Recording recording;
  record_pass(airbench({}), {trains ? 2000 : 4000, 32, 32, 3}, precision.type, {}, trains,
              recording);
  // The third group's first convolution is like the one before it, and the images get no gradient.
  CHECK(recording.problems.size() == (trains ? (3 * 6) - 1 : 6));
  check_plans(gpu, precision, recording);
}

TEST_CASE("deeper ResNets ask cuDNN for no other graphs than ResNet-50") {
  const auto problems_of = [](int depth) {
    Recording recording;
    record(recording, {.depth = depth}, bf16, {{256, 176, true}});
    std::set<std::string> names;
    for (const Problem& problem : recording.problems) names.insert(to_string(problem));
    return names;
  };
  REQUIRE(!problems_of(50).empty());
  CHECK(problems_of(GENERATE(101, 152)) == problems_of(50));
}

TEST_CASE("cuDNN plans folded stems, and 1x1 convolutions with a bias") {
  const Card gpu = chosen_card();
  const Precision precision = gpu.usual_type() == DType::f16 ? fp16 : bf16;
  const auto hollow = [&](const Shape& shape) {
    return TensorView{nullptr, shape, precision.type};
  };
  Recording recording;
  const auto add = [&](const Shape& input, std::int64_t out, const ops::Window& window) {
    const TensorView output = hollow(window.over(input, out));
    const ops::Convolution forward{.input = hollow(input), .output = output, .window = window};
    Problem problem = problem_of(forward, {});
    problem.adds = true;
    recording.problems.insert(problem);
    if (window == ops::Window{}) return;
    recording.problems.insert(
        problem_of(ops::ConvolutionParameterGradient{output, forward.input, {}, {}, window}, {}));
  };
  add({128, 32, 32, 3}, 64, {3, 3, 1, 1});
  add({64, 224, 224, 3}, 96, {4, 4, 4, 0});
  add({64, 224, 224, 3}, 768, {16, 16, 16, 0});
  add({100, 28, 28, 1}, 20, {5, 5, 1, 0});
  add({64, 14, 14, 256}, 1024, {});
  check_plans(gpu, precision, recording);
}

TEST_CASE("cuDNN plans convolutions with groups and dilation") {
  const Card gpu = chosen_card();
  const Precision precision = GENERATE_COPY(gpu.usual_type() == DType::f16 ? fp16 : bf16, fp32);
  Model model;
  std::vector<Convolution> layers;
  const auto add = [&](std::int64_t in, std::int64_t out, const ConvolutionOptions& options) {
    layers.emplace_back(model.parameters, std::to_string(layers.size()), in, out, options);
  };
  add(3, 96, {.window = {3, 1, 2}, .dilation = 2});
  add(96, 96, {.window = {7, 1, 3}, .groups = 96});                   // ConvNeXt's
  add(96, 96, {.window = {3, 2, 1}, .bias = false, .groups = 96});    // MobileNet's
  add(96, 128, {.window = {3, 1, 12}, .dilation = 12});               // DeepLab's
  add(128, 128, {.window = {3, 1, 1}, .bias = false, .groups = 32});  // ResNeXt's
  add(128, 256, {.window = {5, 1, 2}, .groups = 2});                  // AlexNet's
  model.forward = [&](Tape& tape, const Value& images) {
    Value x = normalize_images(tape, images, {});
    for (const Convolution& layer : layers) x = layer(tape, x);
    return x;
  };
  Recording recording;
  record_pass(model, {64, 56, 56, 3}, precision.type, {}, true, recording);
  CHECK(recording.problems.size() == (3 * layers.size()) - 1);
  check_plans(gpu, precision, recording);
}

TEST_CASE("cuDNN plans every graph of every ResNet", "[.full]") {
  const Card gpu = chosen_card();
  const Precision precision = GENERATE(fp32, tf32, bf16, fp16);
  if (gpu.capability < 80 && (precision.tf32 || precision.type == DType::bf16)) return;
  // Each recipe's batch, the rest of its data set, and a share of one; then the same to evaluate.
  Recording recording;
  for (const int depth : {18, 34, 50, 101, 152}) {
    record(recording, {.depth = depth}, precision,
           {{256, 176, true},
            {1281167 % 256, 176, true},
            {1, 176, true},
            {256, 224, false},
            {50000 % 256, 224, false},
            {1, 224, false}});
  }
  record(recording, {.classes = 10, .small_stem = true}, precision,
         {{128, 32, true},
          {50000 % 128, 32, true},
          {1, 32, true},
          {256, 32, false},
          {10000 % 256, 32, false},
          {50000 % 256, 32, false}});
  check_plans(gpu, precision, recording);
}

}  // namespace millrace::testing
