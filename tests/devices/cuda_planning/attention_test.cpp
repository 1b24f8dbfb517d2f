// The real cuDNN compiles the models' attention for GPUs that are only described to it.

#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <dlfcn.h>

#include <millrace/devices/cuda/cudnn/engines.hpp>

#include "described_gpu.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {

namespace cudnn = cuda::cudnn;

struct AttentionStep {
  Card gpu;
  Shape output;  // samples, length, heads, head size
  DType type = gpu.usual_type();
  float dropout = 0.1F;
  std::int64_t key_heads = output[2];
  bool causal = true;

  std::optional<cudnn::Problem> problem_for(cudnn::Pass pass, bool deterministic) const {
    const float rate = cudnn::allowed_dropout(dropout, gpu.platform());
    return cudnn::problem_of(
        ops::Attention{.projections = {nullptr, output.with(2, output[2] + (2 * key_heads)), type},
                       .output = {nullptr, output, type},
                       .dropout = {.probability = rate},
                       .causal = causal},
        pass, {.deterministic = deterministic});
  }

  /// Compiling a plan takes about a second, and finding its engines next to nothing.
  void check(cudnn::Pass pass, bool deterministic, bool compiles) const {
    REQUIRE(dlopen(PLANNING_DRIVER, RTLD_NOW) != nullptr);
    const cudnn::Descriptor description = describe_gpu(gpu);
    const cudnn::Target target{.options = {.deterministic = deterministic},
                               .ample_workspace = cudnn::ample_share_of(std::size_t{40} << 30U),
                               .description = description.get()};
    const auto problem = problem_for(pass, deterministic);
    REQUIRE(problem);
    CAPTURE(gpu.name, to_string(*problem), deterministic);
    // The plain path runs what is kept from cuDNN, and a case below pins what that is.
    if (!cudnn::limit_on(*problem, gpu.platform()).empty()) return;
    CHECK_FALSE(cudnn::find_engines(target, *problem).empty());
    if (!compiles) return;

    const std::vector<cudnn::Plan> plans = cudnn::make_plans(target, *problem);
    REQUIRE(plans.size() == 1);
    CHECK_FALSE(plans[0].is_fallback);
    CHECK(plans[0].engine.uses_tensor_cores);
    // Only the repeatable gradient may store anything as large as the scores. On an A100 the
    // other asks for an f32 copy of the queries' gradient. Grouped keys add each head's 16-bit
    // terms of two gradients.
    const std::size_t term_bytes =
        key_heads < output[2] ? 2 * output.elements() * size_of(type) : 0;
    const std::size_t score_bytes = output[0] * output[2] * output[1] * output[1] * size_of(type);
    const std::size_t query_bytes = output.elements() * sizeof(float);
    CHECK(plans[0].workspace_bytes <
          term_bytes + (2 * (deterministic ? score_bytes : query_bytes)));
  }

  void check_all(bool compiles) const {
    check(cudnn::Pass::forward, false, compiles);
    check(cudnn::Pass::input_gradient, false, compiles);
    check(cudnn::Pass::input_gradient, true, compiles);
  }
};

/// ViT tiny, small and base, SmolLM2-135M, and a Llama of 8 billion parameters.
std::vector<AttentionStep> vits_and_llamas(const Card& gpu, DType type, float dropout) {
  return {{gpu, {64, 197, 3, 64}, type, dropout, 3, false},
          {gpu, {64, 197, 6, 64}, type, dropout, 6, false},
          {gpu, {64, 197, 12, 64}, type, dropout, 12, false},
          {gpu, {8, 1024, 9, 64}, type, dropout, 3},
          {gpu, {1, 2048, 32, 128}, type, dropout, 8}};
}

}  // namespace

TEST_CASE("cuDNN plans ViT's and Llama's attention") {
  const Card gpu = chosen_card();
  for (const AttentionStep& step : vits_and_llamas(gpu, gpu.usual_type(), 0)) step.check_all(false);
}

TEST_CASE("cuDNN compiles ViT's and Llama's attention", "[.full]") {
  const Card gpu = chosen_card();
  for (const AttentionStep& step : vits_and_llamas(gpu, gpu.usual_type(), 0)) step.check_all(true);
  for (const AttentionStep& step : vits_and_llamas(gpu, DType::f16, 0.1F)) step.check_all(false);
  // One key head, and a length that no tile divides.
  for (const bool causal : {false, true}) {
    AttentionStep{gpu, {2, 300, 4, 64}, gpu.usual_type(), 0, 1, causal}.check_all(false);
  }
}

TEST_CASE("cuDNN plans GPT-2's attention") {
  AttentionStep{chosen_card(), {8, 1024, 12, 64}}.check_all(false);
}

TEST_CASE("a compiled plan is kept on disk, and the real cuDNN loads it") {
  REQUIRE(dlopen(PLANNING_DRIVER, RTLD_NOW) != nullptr);
  const Card gpu = chosen_card();
  if (gpu.capability < 80) return;  // it has no flash attention to compile
  const ScratchFolder scratch;
  const cudnn::PlanCache cache(scratch.path(), "a test");
  const cudnn::Descriptor description = describe_gpu(gpu);
  const auto problem = AttentionStep{gpu, {8, 1024, 12, 64}}.problem_for({}, false);
  REQUIRE(problem);
  const auto plan = [&] {
    const auto plans = cudnn::make_plans(
        {.ample_workspace = 1U << 30U, .description = description.get(), .cache = &cache},
        *problem);
    REQUIRE(plans.size() == 1);
    CHECK((plans[0].engine.uses_tensor_cores && !plans[0].is_fallback));
    return plans[0].workspace_bytes;
  };
  const std::size_t workspace = plan();
  const std::filesystem::directory_iterator files(scratch.path());
  REQUIRE(files != end(files));
  // A plan that is compiled again is written again.
  const std::filesystem::file_time_type long_ago;
  std::filesystem::last_write_time(*files, long_ago);
  CHECK(plan() == workspace);
  CHECK(std::filesystem::last_write_time(files->path()) == long_ago);
}

TEST_CASE("attention that cuDNN might get wrong is kept from it") {
  const auto is_trusted = [](cudnn::Platform platform, std::int64_t length, bool deterministic) {
    const auto found = AttentionStep{h100, {65535, length, 1, 8}}.problem_for(
        cudnn::Pass::input_gradient, deterministic);
    return found && cudnn::limit_on(*found, platform).empty();
  };
  CHECK_FALSE(AttentionStep{h100, {65536, 2, 1, 8}}.problem_for({}, false));
  for (const Card& gpu : cards) {
    CAPTURE(gpu.name);
    const bool has_flash = gpu.capability >= 80;
    CHECK(is_trusted({gpu.capability, 91501}, 2, false) == has_flash);
    CHECK(is_trusted({gpu.capability, 91501}, 2, true) == (gpu.capability == 90));
    CHECK(is_trusted({gpu.capability, 90800}, 1024, false) == has_flash);
    CHECK(cudnn::allowed_dropout(0.1F, gpu.platform()) == (gpu.capability == 100 ? 0.125F : 0.1F));
  }
  CHECK_FALSE(is_trusted({90, 91300}, 1000, false));
  CHECK_FALSE(is_trusted({90, 91001}, 1024, false));
  CHECK_FALSE(is_trusted({90, 90701}, 1024, false));
  for (const std::int64_t length : {64, 128, 192, 197}) {
    const auto unmasked =
        AttentionStep{.gpu = h100, .output = {2, length, 1, 8}, .causal = false}.problem_for(
            cudnn::Pass::input_gradient, false);
    REQUIRE(unmasked);
    CHECK(cudnn::limit_on(*unmasked, {90, 91900}).empty() == (length == 128 || length == 197));
    CHECK(cudnn::limit_on(*unmasked, {80, 91900}).empty());
  }
}

TEST_CASE("cuDNN plans the attention of OpenAI's four sizes", "[.full]") {
  const Card gpu = chosen_card();
  const std::int64_t heads = GENERATE(12, 16, 20, 25);
  AttentionStep{gpu, {8, 1024, heads, 64}}.check_all(true);
  for (const DType type : {DType::bf16, DType::f16}) {
    for (const float dropout : {0.0F, 0.1F}) {
      for (const std::int64_t samples : {1, 64}) {
        AttentionStep{gpu, {samples, 1024, heads, 64}, type, dropout}.check_all(false);
      }
    }
  }
}

TEST_CASE("cuDNN plans attention at other lengths and head sizes", "[.full]") {
  const Card gpu = chosen_card();
  for (const Shape& shape : {Shape{32, 128, 4, 32}, Shape{8, 256, 6, 64}, Shape{3, 1000, 2, 128},
                             Shape{1, 17, 1, 8}, Shape{2, 2, 2, 40}}) {
    AttentionStep{gpu, shape}.check_all(false);
  }
  AttentionStep{gpu, {8, 1024, 12, 64}, DType::f16, 0}.check_all(true);
}

}  // namespace millrace::testing
