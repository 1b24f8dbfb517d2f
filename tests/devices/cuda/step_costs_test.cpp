// What one steady step of a shipped model asks of a GPU. A change that adds to a count needs a
// reason.

#include <map>
#include <string>

#include <catch2/catch_test_macros.hpp>

#include <millrace/models/detail/replica.hpp>
#include <millrace/models/gpt2.hpp>
#include <millrace/models/llama.hpp>
#include <millrace/models/resnet.hpp>
#include <millrace/models/vit.hpp>

#include "mocked.hpp"

namespace millrace::testing {
namespace {

using Usages = std::map<std::string, mocks::Usage>;

constexpr int multiprocessors = 132;
constexpr mocks::Settings h100_without_arithmetic{
    .multiprocessors = multiprocessors, .memory_mib = 24 << 10, .seed = 0, .computes = false};

struct ZeroBatch {
  ZeroBatch(Device& device, const Shape& shape, bool is_text)
      : inputs(device.allocate(shape, is_text ? DType::i32 : DType::u8)),
        targets(device.allocate(is_text ? shape : Shape{shape[0]}, DType::i32)),
        keys(device.allocate({shape[0]}, DType::i64)) {
    for (const Tensor& tensor : {inputs, targets, keys}) {
      device.compute_stream().run(ops::Zero{tensor});
    }
  }

  detail::BatchTensors view() const { return {inputs, targets, keys}; }

  Tensor inputs, targets, keys;
};

void take_step(detail::Replica& replica, const ZeroBatch& batch) {
  replica.begin_step();
  replica.forward(batch.view(), batch.targets.elements());
  replica.backward();
  for (std::size_t part = 0; part < replica.store().layout().updates.size(); ++part) {
    replica.update(part, 0.01, batch.targets.elements());
  }
}

/// The first device's work in a replayed step, which must launch so many `graphs` and ask for
/// nothing else but the batch's three copies and one kernel for the rate.
Usages steady_step(const Training& training, const Shape& inputs, const char* spec, int graphs) {
  const bool computes = mocks::settings().computes;
  const Devices devices = open_devices(spec, {.deterministic = computes});
  Device& device = *devices[0];
  const ZeroBatch recorded(device, inputs, training.model.vocabulary > 0);
  const ZeroBatch arriving(device, inputs, training.model.vocabulary > 0);
  detail::Replica replica(devices[0], training, devices.size() > 1);
  if (computes) replica.store().load({training.model.parameters.initial_weights(0)});
  take_step(replica, recorded);
  replica.record({recorded.view()}, {}, {});
  take_step(replica, arriving);
  device.synchronize();

  mocks::take_usage();
  mocks::Counters expected = mocks::counters();
  take_step(replica, arriving);
  expected.graph_launches += graphs;
  expected.copies += 3;
  expected.launches += 1;
  const mocks::Counters after = mocks::counters();
  CAPTURE(after.graph_launches - expected.graph_launches);
  CHECK(after == expected);
  device.synchronize();
  return mocks::take_usage();
}

using Counts = std::map<std::string, std::int64_t>;

void check_calls(const Usages& step, const Counts& expected) {
  CHECK(step.size() == expected.size());
  for (const auto& [name, usage] : step) {
    CAPTURE(name);
    CHECK(usage.calls == (expected.contains(name) ? expected.at(name) : 0));
  }
}

/// A few scalars come on top.
void check_bytes(const Usages& step, const char* kernel, std::int64_t least) {
  CAPTURE(kernel);
  CHECK(step.at(kernel).bytes >= least);
  CHECK(step.at(kernel).bytes <= least + 64);
}

void check_fill_the_card(const Usages& step, std::initializer_list<const char*> kernels) {
  for (const char* name : kernels) {
    CAPTURE(name);
    CHECK(step.at(name).blocks >= multiprocessors);
  }
}

std::int64_t megabytes(const Usages& step, const char* name) {
  return step.at(name).bytes / 1'000'000;
}

Training resnet50(std::int64_t width = 64) {
  return {.model = resnet({.depth = 50, .width = width, .input = {.erasing = {0.1F}}}),
          .optimizer = Sgd{.momentum = 0.9},
          .real = DType::bf16};
}

Training in_bf16(const Gpt2Options& options) {
  return {.model = gpt2(options), .optimizer = Adam{}, .real = DType::bf16};
}

TEST_CASE_METHOD(Mocked, "the cost of a step of ResNet-50") {
  mocks::configure(h100_without_arithmetic);
  const Usages step = steady_step(resnet50(), {256, 176, 176, 3}, "cuda:0", 3);
  // 33 convolutions are matmuls, as the classifier is, but 13 of their input gradients add to a
  // residual's on cuDNN. It has the other 20 in three passes, but for the stem's input gradient.
  // `copy_channels` widens their weight gradients to f32, or for the folded stem `unfold` does.
  check_calls(step, {{"cudnnBackendExecute", (3 * 20) - 1 + 13},
                     {"cublasLtMatmul", (3 * (33 + 1)) - 13},
                     {"copy_channels", 19},
                     {"fold", 3},
                     {"unfold", 1},
                     {"moments", 53},
                     {"normalize", 53},
                     {"gradient_sums", 53},
                     {"input_gradient", 53},
                     {"add_slices", 2 * 53},
                     {"pool", 2},
                     {"pool_gradient", 2},
                     {"cudaMemcpyAsync", 3},
                     {"sum_rows", 2},
                     {"blend", 1},
                     {"cross_entropy", 1},
                     {"cudaMemsetAsync", 1},
                     {"erase", 1},
                     {"normalize_images", 1},
                     {"plan_update", 1},
                     {"sgd_update", 1},
                     {"accumulate_metrics", 1}});
  CHECK(megabytes(step, "cudnnBackendExecute") == 11'119);
  CHECK(megabytes(step, "cublasLtMatmul") == 12'914);
  check_fill_the_card(
      step, {"copy_channels", "erase", "fold", "gradient_sums", "input_gradient", "moments",
             "normalize", "normalize_images", "pool", "pool_gradient", "sgd_update"});
}

TEST_CASE_METHOD(Mocked,
                 "beside all-reduces, a step of ResNet-50 has the same layers in more graphs") {
  mocks::configure(h100_without_arithmetic);
  const std::int64_t aborts = mocks::counters().aborts;
  const Training training = resnet50();
  // Forward, then backward up to each bucket, then each bucket's update.
  const auto buckets = static_cast<int>(detail::Layout(training).updates.size());
  const Usages step = steady_step(training, {256, 176, 176, 3}, "cuda:0,1", 1 + (2 * buckets));
  CHECK(step.at("gradient_sums").calls == 53);
  CHECK(step.at("input_gradient").calls == 53);
  CHECK(step.at("cudnnBackendExecute").calls == (3 * 20) - 1 + 13);
  check_fill_the_card(step, {"gradient_sums", "input_gradient"});
  CHECK(mocks::counters().aborts == aborts);  // the GPUs closed in good order
}

TEST_CASE_METHOD(Mocked, "the cost of a step of GPT-2 small") {
  mocks::configure(h100_without_arithmetic);
  const Usages step = steady_step(in_bf16({}), {8, 1024}, "cuda:0", 3);
  check_calls(step, {{"cublasLtMatmul", 3 * ((4 * 12) + 1)},
                     {"cudnnBackendExecute", 2 * 12},
                     {"seed_dropout", 2 * 12},
                     {"layer_norm", 25},
                     {"layer_norm_gradient", 25},
                     {"dropout", 2},  // the embedding's
                     {"sum_rows", 99},
                     {"merge_keys", 5},
                     {"cudaMemcpyAsync", 3},
                     {"adam_update", 1},
                     {"cross_entropy", 1},
                     {"cudaMemsetAsync", 1},
                     {"embedding", 1},
                     {"id_starts", 1},
                     {"id_sums", 1},
                     {"plan_update", 1},
                     {"run_sums", 1},
                     {"sort_tiles", 1},
                     {"accumulate_metrics", 1}});
  CHECK(megabytes(step, "cublasLtMatmul") == 11'955);
  CHECK(megabytes(step, "cudnnBackendExecute") == 2'128);
  check_fill_the_card(step, {"adam_update", "cross_entropy", "dropout", "embedding", "id_sums",
                             "layer_norm", "layer_norm_gradient", "sum_rows"});
}

TEST_CASE_METHOD(Mocked, "the cost of a step of SmolLM2-135M") {
  mocks::configure(h100_without_arithmetic);
  const Training training{.model = llama({30, 9, 576, 1024, 49'152, 3, 1536}),
                          .optimizer = Adam{},
                          .real = DType::bf16};
  const Usages step = steady_step(training, {8, 1024}, "cuda:0", 3);
  check_calls(step, {{"cublasLtMatmul", 3 * ((4 * 30) + 1)},
                     {"cudnnBackendExecute", 2 * 30},
                     {"rotary", 2 * 30},
                     {"gate", 30},
                     {"gate_gradient", 30},
                     {"layer_norm", 61},
                     {"layer_norm_gradient", 61},
                     {"sum_rows", 2 * 61},
                     {"merge_keys", 5},
                     {"cudaMemcpyAsync", 3},
                     {"adam_update", 1},
                     {"cross_entropy", 1},
                     {"cudaMemsetAsync", 1},
                     {"embedding", 1},
                     {"id_starts", 1},
                     {"id_sums", 1},
                     {"plan_update", 1},
                     {"run_sums", 1},
                     {"sort_tiles", 1},
                     {"accumulate_metrics", 1}});
  CHECK(megabytes(step, "cublasLtMatmul") == 15'978);
  CHECK(megabytes(step, "cudnnBackendExecute") == 3'140);
  check_fill_the_card(step,
                      {"gate", "gate_gradient", "layer_norm", "layer_norm_gradient", "rotary"});
}

TEST_CASE_METHOD(Mocked, "the cost of ViT base's blocks in a step") {
  mocks::configure(h100_without_arithmetic);
  const Training training{.model = vit(vit_size("base")), .optimizer = Adam{}, .real = DType::bf16};
  const Usages step = steady_step(training, {64, 224, 224, 3}, "cuda:0", 3);
  // The patches have no input gradient.
  CHECK(step.at("cublasLtMatmul").calls == (3 * ((4 * 12) + 2)) - 1);
  CHECK(step.at("cudnnBackendExecute").calls == 2 * 12);
  CHECK(step.at("gelu").calls == 12);
  CHECK(step.at("gelu_gradient").calls == 12);
  CHECK(step.at("layer_norm").calls == 25);
  CHECK(megabytes(step, "cublasLtMatmul") == 11'229);
  CHECK(megabytes(step, "cudnnBackendExecute") == 3'507);
  check_fill_the_card(step, {"gelu", "gelu_gradient", "layer_norm", "layer_norm_gradient"});
}

// A kernel's bytes are known only if it runs, so these models are narrow.

TEST_CASE_METHOD(Mocked, "a GPT-2's own kernels move each tensor once") {
  mocks::configure({.seed = 0});
  const Training training = in_bf16({2, 2, 32, 16, 120});
  const Usages step = steady_step(training, {4, 16}, "cuda:0", 3);
  // Weights and two moments both ways, the gradient in, and the rounded weights out.
  check_bytes(step, "adam_update", ((3 * 8) + 4 + 2) * detail::Layout(training).trained().elements);
  // The logits both ways, and each token's target, loss and prediction.
  check_bytes(step, "cross_entropy", 4 * 16 * ((120 * 4) + 12));
  // In each pass, the embedding's values both ways, and the keys. Layer norms do the other sites.
  check_bytes(step, "dropout", 2 * ((4 * 16 * 32 * 4) + (4 * 8)));
}

TEST_CASE_METHOD(Mocked, "a Llama's own kernels move each tensor once") {
  mocks::configure({.seed = 0});
  const Training training{
      .model = llama({1, 2, 32, 16, 120, 1, 48}), .optimizer = Adam{}, .real = DType::bf16};
  const Usages step = steady_step(training, {4, 16}, "cuda:0", 3);
  constexpr std::int64_t column = 4 * 16 * 2;  // in bytes
  check_bytes(step, "gate", 3 * 48 * column);
  // It also writes the product, which is not kept.
  check_bytes(step, "gate_gradient", 6 * 48 * column);
  // In each pass, four heads both ways.
  check_bytes(step, "rotary", 2 * 2 * 4 * 16 * column);
}

TEST_CASE_METHOD(Mocked, "a ResNet's own kernels move each tensor once") {
  mocks::configure({.seed = 0});
  const Training training{.model = resnet({.classes = 8, .width = 8}),
                          .optimizer = Sgd{.momentum = 0.9},
                          .real = DType::bf16};
  const Usages step = steady_step(training, {2, 32, 32, 3}, "cuda:0", 3);
  check_bytes(step, "sgd_update", ((2 * 8) + 4 + 2) * detail::Layout(training).trained().elements);
  // Bytes in, and bf16 out.
  check_bytes(step, "normalize_images", 2 * 32 * 32 * 3 * 3);
}

}  // namespace
}  // namespace millrace::testing
