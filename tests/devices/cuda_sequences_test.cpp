// How the CUDA back end plans a transformer's ops, and the paths that only its own limits reach,
// checked on the mocks against the CPU.

#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/apps/doctor/probes.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>

#include "mocks/control.hpp"

namespace millrace {
namespace {

using Catch::Matchers::ContainsSubstring;
using checkup::Bench;
using enum DType;

class SequenceRig {
 public:
  explicit SequenceRig(const mocks::Settings& settings = {}, const DeviceOptions& options = {})
      : earlier_(set_notice_handler([this](const std::string& text) { notices.push_back(text); })) {
    setenv("MILLRACE_CUDA_BACK_END", MOCKED_BACK_END, 1);
    mocks::reset();
    mocks::configure(settings);
    gpu = open_devices("cuda:1", options).front();
  }
  SequenceRig(const SequenceRig&) = delete;
  SequenceRig& operator=(const SequenceRig&) = delete;
  ~SequenceRig() { set_notice_handler(earlier_); }

  /// Each result may miss by `error`, and by that share of itself.
  template <class Probe>
  void compare(DType type, double error, Probe probe) const {
    Bench actual(*gpu, *cpu, type);
    Bench expected(*cpu, *cpu, type);
    probe(actual);
    probe(expected);
    const auto got = actual.results();
    const auto wanted = expected.results();
    for (std::size_t result = 0; result < wanted.size(); ++result) {
      int misses = 0;
      for (std::size_t i = 0; i < wanted[result].values.size(); ++i) {
        const double value = wanted[result].values[i];
        misses += std::abs(got[result].values[i] - value) <= error * (1 + std::abs(value)) ? 0 : 1;
      }
      CAPTURE(result);
      CHECK(misses == 0);
    }
  }

  std::vector<std::string> notices;
  std::shared_ptr<Device> gpu;
  std::shared_ptr<Device> cpu = open_devices("cpu").front();

 private:
  NoticeHandler earlier_;
};

/// Its log sums are not aligned.
ops::AttentionGradient attention_of(Bench& b, const Shape& merged, float dropout,
                                    std::int64_t group = 1) {
  const Shape packed = merged.with(2, merged[2] + (2 * merged[2] / group));
  const Shape rows{merged[0], merged[2], merged[1]};
  return {{b.reals(packed),
           b.result(b.reals(merged)),
           b.result(b.reals({rows.elements() + 1}, f32)).slice(1, rows),
           {b.integers({merged[0]}, i64, 256), 1, dropout}},
          b.reals(merged),
          b.result(b.reals(packed))};
}

void attend(Bench& b, const Shape& merged, float dropout, std::int64_t group = 1,
            bool causal = true) {
  ops::AttentionGradient op = attention_of(b, merged, dropout, group);
  op.forward.causal = causal;
  b.run(op.forward);
  b.run(op);
}

}  // namespace

TEST_CASE("after their first step, sequence ops neither plan, allocate nor wait") {
  const DType type = GENERATE(f32, bf16);
  const SequenceRig rig;
  Bench b(*rig.gpu, *rig.cpu, type);
  const auto tokens = [&] { return b.reals({10, 16}); };
  const auto floats = [&](const Shape& shape) { return b.reals(shape, f32); };
  const ops::AttentionGradient attention = attention_of(b, {2, 5, 2, 8}, 0.25F);
  const ops::LinearGelu gelu{tokens(), b.reals({16, 16}), b.reals({16}), tokens(), tokens()};
  ops::LayerNormGradient norm{tokens(), tokens(), floats({16}), floats({10}), floats({10}),
                              {},       tokens(), floats({16}), floats({16})};
  ops::EmbeddingGradient embedding{b.integers({2, 5}, i32, 7), b.reals({2, 5, 16}), floats({7, 16}),
                                   floats({6, 16})};
  const auto step = [&] {
    b.run(attention.forward);
    b.run(gelu);
    b.run(ops::LinearInputGeluGradient{gelu.input, gelu.weight, gelu.output, gelu.before_gelu});
    b.run(norm);
    b.run(attention);
    b.run(embedding);
  };
  const mocks::Counters start = mocks::counters();
  step();
  rig.gpu->compute_stream().synchronize();
  const mocks::Counters before = mocks::counters();
  CHECK(before.executions - start.executions == (type == f32 ? 0 : 4));  // with their trials

  norm.accumulate = embedding.accumulate_table = embedding.accumulate_positions = true;
  step();
  const mocks::Counters after = mocks::counters();
  CHECK(after.allocations == before.allocations);
  CHECK(after.plans == before.plans);
  CHECK(after.heuristic_queries == before.heuristic_queries);
  CHECK(after.synchronizations == before.synchronizations);
  rig.gpu->compute_stream().synchronize();
  CHECK(rig.notices.empty());
}

TEST_CASE("attention's gradient takes a repeatable engine when asked to") {
  const SequenceRig rig({}, {.deterministic = true});
  const mocks::Counters before = mocks::counters();
  rig.compare(f16, 0x1p-8, [](Bench& b) { attend(b, {2, 5, 2, 8}, 0); });
  CHECK(mocks::counters().executions == before.executions + 4);  // with their trials
  CHECK(mocks::counters().varying_executions == before.varying_executions);
}

TEST_CASE(
    "attention without a mask or with grouped keys stays on cuDNN, with a plan for each form") {
  const SequenceRig rig({}, {.deterministic = GENERATE(false, true)});
  const mocks::Counters before = mocks::counters();
  for (const std::int64_t group : {1, 2, 4}) {
    for (const bool causal : {false, true}) {
      CAPTURE(group, causal);
      rig.compare(f16, 0x1p-8, [&](Bench& b) { attend(b, {2, 5, 4, 8}, 0, group, causal); });
    }
  }
  CHECK(mocks::counters().executions == before.executions + (6 * 4));  // with their trials
  CHECK(mocks::counters().products == before.products);
  CHECK(rig.notices.empty());
}

TEST_CASE("except on Hopper, a gradient that must repeat takes the plain path") {
  const SequenceRig rig({.capability = GENERATE(80, 89, 100, 120)}, {.deterministic = true});
  const float dropout = GENERATE(0.0F, 0.25F);
  rig.compare(f16, 0x1p-8, [&](Bench& b) { attend(b, {2, 5, 2, 8}, dropout); });
  REQUIRE(rig.notices.size() == 1);
  CHECK_THAT(rig.notices[0], ContainsSubstring("--deterministic"));
}

TEST_CASE("attention with no engine is announced once, and draws the CPU's mask") {
  SequenceRig rig({.engines = mocks::Engines::none});
  for (int step = 0; step < 2; ++step) {
    rig.compare(f16, 0x1p-8, [](Bench& b) { attend(b, {2, 5, 2, 8}, 0.25F); });
  }
  CHECK(rig.notices.size() == 1);
}

TEST_CASE("attention falls back as a whole where cuDNN cannot take both passes") {
  const auto [settings, fault, words] = GENERATE(table<mocks::Settings, std::string, std::string>(
      {{{.capability = 75}, "", "before compute capability 8.0"},
       {{.cudnn_version = 90701}, "", "too old"},
       {{.cudnn_version = 91300}, "", "a length that 128 divides"},
       {{}, "error:cudnnBackendExecute:1:1+", "that works"},
       {{}, "error:cudnnBackendExecute:1:2+", "that works"}}));
  SequenceRig rig(settings);
  if (!fault.empty()) mocks::inject(fault);
  // Only the plain path draws the CPU's mask.
  for (int step = 0; step < 2; ++step) {
    rig.compare(f16, 0x1p-8, [](Bench& b) { attend(b, {2, 5, 2, 8}, 0.25F); });
  }
  REQUIRE(rig.notices.size() == 1);
  CHECK_THAT(rig.notices[0], ContainsSubstring(words) && ContainsSubstring("a plain path"));
}

TEST_CASE("Blackwell keeps flash attention with a dropout of 0.1") {
  const int capability = GENERATE(100, 103, 120);
  const SequenceRig rig({.capability = capability});
  const auto results_at = [&](float dropout) {
    Bench b(*rig.gpu, *rig.cpu, bf16);
    attend(b, {4, 16, 2, 8}, dropout);
    return b.results().at(0).values;
  };
  const std::int64_t products = mocks::counters().products;
  const bool takes_an_eighth = results_at(0.1F) == results_at(0.125F);
  CHECK(mocks::counters().products == products);
  CHECK(takes_an_eighth == (capability < 120));
  REQUIRE(rig.notices.size() == (takes_an_eighth ? 1 : 0));
  if (takes_an_eighth) CHECK_THAT(rig.notices[0], ContainsSubstring("0.125 in place of 0.1"));
}

TEST_CASE("an algorithm of cuBLASLt that fails at first is passed over") {
  const auto [fault, notices] = GENERATE(table<std::string, std::size_t>(
      {{"error:cublasLtMatmul:1:1", 0}, {"error:cublasLtMatmul:1:1+", 1}}));
  const SequenceRig rig;
  const auto multiply = [](Bench& b) {
    b.run(ops::LinearInputGradient{b.reals({9, 8}), b.reals({8, 16}), b.result(b.reals({9, 16}))});
  };
  mocks::inject(fault);
  rig.compare(f32, 0, multiply);
  rig.compare(f32, 0, multiply);
  CHECK(rig.notices.size() == notices);
  if (notices > 0) return;
  mocks::inject(fault);
  CHECK_THROWS_WITH(rig.compare(f32, 0, multiply), ContainsSubstring("a matmul failed"));
}

TEST_CASE("a sticky error is not passed over") {
  const SequenceRig rig;
  mocks::inject("crash:cudaLaunchKernel:1:1");
  Bench b(*rig.gpu, *rig.cpu, f16);
  const ops::AttentionGradient op = attention_of(b, {2, 5, 2, 8}, 0.25F);
  b.run(op.forward);
  b.run(op);
  CHECK_THROWS_WITH(rig.gpu->synchronize(), ContainsSubstring("cudaErrorIllegalAddress"));
  CHECK(rig.notices.empty());
}

TEST_CASE("plain attention takes its heads in groups that fit") {
  // There is room for the scores of two heads.
  const SequenceRig rig({.memory_mib = 64});
  for (const Shape& merged : {Shape{3, 77, 2, 3}, Shape{2, 77, 3, 3}}) {
    const std::int64_t before = mocks::counters().products;
    rig.compare(f32, 1e-5, [&](Bench& b) { attend(b, merged, 0.25F); });
    CHECK(mocks::counters().products - before == 4 * 7);
  }
  rig.compare(f32, 1e-5, [](Bench& b) { attend(b, {1, 77, 6, 3}, 0.25F, 2, false); });
}

TEST_CASE("cached attention joins slices of a long cache, and strips of a wide head") {
  SequenceRig().compare(f32, 1e-5, [](Bench& b) {
    const TensorView cache = b.reals({2, 1, 130, 70});
    b.run(ops::CachedAttention{b.reals({127, 3, 70}), cache, b.reals({127, 1, 70})});
    b.run(ops::CachedAttention{b.reals({2, 3, 70}), cache, b.result(b.reals({2, 1, 70})), 127});
  });
}

TEST_CASE("a layer norm's gradient sums more tiles of rows than it has blocks") {
  SequenceRig().compare(f32, 0, [](Bench& b) {
    const std::int64_t rows = 8461;
    const TensorView statistic = b.reals({rows}, f32);
    b.run(ops::LayerNormGradient{b.reals({rows, 2}),
                                 b.reals({rows, 2}),
                                 b.reals({2}, f32),
                                 statistic,
                                 statistic,
                                 {},
                                 b.reals({rows, 2}),
                                 {},
                                 b.result(b.reals({2}, f32))});
  });
}

TEST_CASE("a layer norm's gradient in whole packs sums more rows than its blocks hold at once") {
  SequenceRig().compare(f32, 0, [](Bench& b) {
    const std::int64_t rows = 4231;
    const TensorView statistic = b.reals({rows}, f32);
    b.run(ops::LayerNormGradient{b.reals({rows, 4}),
                                 b.reals({rows, 4}),
                                 b.reals({4}, f32),
                                 statistic,
                                 statistic,
                                 {},
                                 b.reals({rows, 4}),
                                 {},
                                 b.result(b.reals({4}, f32))});
  });
}

TEST_CASE("a large 16-bit product takes its bias in the epilogue, and is rounded once") {
  const SequenceRig rig;
  const std::int64_t before = mocks::counters().launches;
  rig.compare(bf16, 0, [](Bench& b) {
    b.run(ops::Linear{b.reals({256, 1}), b.reals({256, 1}), b.reals({256}),
                      b.result(b.reals({256, 256}))});
  });
  CHECK(mocks::counters().launches == before);
}

}  // namespace millrace
