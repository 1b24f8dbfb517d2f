// Recording a GPU's work as a CUDA graph, and replaying it.

#include <functional>
#include <future>
#include <vector>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cuda_runtime_api.h>

#include <millrace/apps/doctor/probes.hpp>
#include <millrace/base/error.hpp>
#include <millrace/devices/backend/services.hpp>

#include "mocked.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using enum DType;

std::unique_ptr<backend::Recording> recorded(Device& device, const std::function<void()>& work) {
  device.services().begin_recording();
  try {
    work();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the end must report it again
  }
  return device.services().end_recording();
}

/// A number on a GPU, and an op that adds one to it.
class Counting : public Mocked {
 public:
  Counting() { compute.run(ops::Zero{count}); }

  void add_one() const { compute.run(ops::Convert{count, count, 1, 1}); }
  float value() const {
    float result = 0;
    device->download(count, &result);
    return result;
  }

  std::shared_ptr<Device> device = open_devices("cuda:1").front();
  Stream& compute = device->compute_stream();
  Tensor count = device->allocate({1}, f32);
};

/// Ops on every library and every workspace, with dropout that depends on `keys`.
std::function<void()> mixed_work(checkup::Bench& b, const TensorView& keys, std::int64_t size) {
  const auto out = [&](const Shape& shape) { return b.result(b.reals(shape)); };
  const auto floats = [&](const Shape& shape) { return b.result(b.reals(shape, f32)); };
  const Shape packed{2, size, 6, 8};
  const Shape merged{2, size, 2, 8};
  const ops::AttentionGradient attention{
      {b.reals(packed), out(merged), floats({2, 2, size}), {keys, 1, 0.25F}},
      b.reals(merged),
      out(packed)};
  const Shape image{size, 4, 4, 8};
  const ops::Convolution convolution{
      b.reals({size, 6, 6, 3}), b.reals({8, 3, 3, 3}), {}, out(image), {3, 3, 1, 0}};
  const ops::BatchNorm norm{{convolution.output, floats({8}), floats({8}), {}, out(image)},
                            {floats({8}), floats({8})}};
  const ops::LinearGelu gelu{b.reals({size, 16}), b.reals({16, 16}), b.reals({16}), out({size, 16}),
                             out({size, 16})};
  const ops::Dropout dropout{b.reals({2, 64}), out({2, 64}), keys, 2, 0.5F};
  const ops::EmbeddingGradient embedding{b.integers({2, size}, i32, 7), b.reals({2, size, 16}),
                                         floats({7, 16}), floats({size + 1, 16})};
  return [=, &b] {
    b.run(attention.forward);
    b.run(attention);
    b.run(convolution);
    b.run(norm);
    b.run(gelu);
    b.run(dropout);
    b.run(embedding);
  };
}

}  // namespace

TEST_CASE_METHOD(Counting, "recorded work runs only when it is replayed, with one call each time") {
  REQUIRE(device->services().can_record());
  CHECK(recorded(*device, [] {}) == nullptr);
  const Tensor seen = device->allocate_pinned({1}, f32);
  const auto recording = recorded(*device, [&] {
    add_one();
    add_one();
    compute.copy(count, seen);
  });
  CHECK(value() == 0);

  const mocks::Counters before = mocks::counters();
  for (int i = 0; i < 3; ++i) recording->replay();
  compute.synchronize();
  const mocks::Counters after = mocks::counters();
  CHECK(seen.span<float>()[0] == 6);
  CHECK(after.graph_launches - before.graph_launches == 3);
  CHECK(after.launches == before.launches);
  CHECK(after.copies == before.copies);
  CHECK(after.allocations == before.allocations);
}

TEST_CASE_METHOD(Mocked, "a replay has the bits of its ops, with new keys and moved workspaces") {
  const DType type = GENERATE(f32, bf16);
  const auto gpu = open_devices("cuda:1", {.deterministic = true}).front();
  const auto cpu = open_devices("cpu").front();
  const Tensor keys = gpu->allocate({2}, i64);
  const auto results_for = [&](checkup::Bench& bench, std::int64_t key, const auto& work) {
    const std::vector<std::int64_t> both{key, key + 1};
    gpu->upload(both.data(), keys);
    work();
    std::vector<std::vector<double>> results;
    for (const auto& result : bench.results()) results.push_back(result.values);
    return results;
  };
  checkup::Bench bench(*gpu, *cpu, type);
  const auto work = mixed_work(bench, keys, 3);
  const auto first = results_for(bench, 10, work);
  const auto second = results_for(bench, 20, work);
  REQUIRE(first != second);

  const auto recording = recorded(*gpu, work);
  checkup::Bench larger(*gpu, *cpu, type);
  mixed_work(larger, keys, 12)();
  const auto replay = [&] { recording->replay(); };
  CHECK(results_for(bench, 10, replay) == first);
  CHECK(results_for(bench, 20, replay) == second);
}

TEST_CASE_METHOD(Counting, "a capture that CUDA fails does nothing, and leaves the device usable") {
  const char* fault =
      GENERATE("error:cudaStreamBeginCapture:1:1", "error:cudaLaunchKernel:1:2",
               "error:cudaStreamEndCapture:1:1", "error:cudaGraphInstantiateWithFlags:1:1",
               "error:cudaGraphUpload:1:1");
  CAPTURE(fault);
  const auto add_two = [&] {
    add_one();
    add_one();
  };
  mocks::inject(fault);
  CHECK_THROWS_AS(recorded(*device, add_two), Error);
  add_one();
  CHECK(value() == 1);
  recorded(*device, add_two)->replay();
  CHECK(value() == 3);
}

TEST_CASE_METHOD(Counting, "work that a graph cannot hold is refused by name") {
  const auto refused = [&](const char* words, const std::function<void()>& work) {
    CHECK_THROWS_WITH(recorded(*device,
                               [&] {
                                 add_one();
                                 work();
                               }),
                      ContainsSubstring(words));
    CHECK(value() == 0);
  };
  const EventPtr earlier = compute.record();
  refused("allocate", [&] { device->allocate({1}, f32); });
  refused("allocate", [&] { device->allocate_pinned({1}, f32); });
  refused("record an event", [&] { compute.synchronize(); });
  refused("wait for an event", [&] { compute.wait(*earlier); });
  refused("compute stream", [&] { device->copy_stream().run(ops::Zero{count}); });
  refused("another graph", [&] { device->services().begin_recording(); });
  refused("cudaErrorStreamCaptureUnsupported", [&] {
    compute.run(ops::Custom{
        .cuda = [](void* stream) { cudaStreamSynchronize(static_cast<cudaStream_t>(stream)); }});
  });

  const auto cpu = open_devices("cpu").front();
  checkup::Bench bench(*device, *cpu, GENERATE(f32, bf16));
  const auto cold_work = mixed_work(bench, bench.integers({2}, i64, 9), 3);
  refused("not warmed up", cold_work);
  cold_work();
  CHECK(recorded(*device, cold_work) != nullptr);
}

TEST_CASE_METHOD(Counting, "a tensor that is let go while recording lives as long as the graph") {
  Tensor five = device->allocate({1}, f32);
  compute.run(ops::Convert{count, five, 1, 5});
  const auto recording = recorded(*device, [&] {
    compute.run(ops::Add{count, five, count});
    five = {};
  });
  recording->replay();
  CHECK(value() == 5);
}

TEST_CASE_METHOD(Counting, "other threads poll, allocate, free and record during a capture") {
  const auto other = open_devices("cuda:2").front();
  Tensor spare = device->allocate({1}, f32);
  mocks::inject("stall:cudaMemsetAsync:1:1");
  compute.run(ops::Zero{count});
  std::promise<std::exception_ptr> polled;
  compute.record()->when_done([&](const std::exception_ptr& error) { polled.set_value(error); });

  std::jthread freeing;
  const auto recording = recorded(*device, [&] {
    add_one();
    freeing = std::jthread([&] { spare = {}; });
    mocks::resume();
    CHECK(polled.get_future().get() == nullptr);
    std::async(std::launch::async, [&] {
      const Tensor tensor = other->allocate({1}, f32);
      recorded(*other, [&] { other->compute_stream().run(ops::Zero{tensor}); })->replay();
      other->synchronize();
    }).get();
    add_one();
  });
  freeing.join();
  recording->replay();
  CHECK(value() == 2);
}

TEST_CASE_METHOD(Counting, "a replay that fails is a failure of the device") {
  const auto recording = recorded(*device, [&] { add_one(); });
  mocks::inject(GENERATE("error:cudaGraphLaunch:1:1", "crash:cudaGraphLaunch:1:1"));
  recording->replay();
  CHECK_THROWS_WITH(device->synchronize(), ContainsSubstring("cuda:1"));
  CHECK_THROWS_WITH(device->services().begin_recording(), ContainsSubstring("cuda:1"));
}

}  // namespace millrace::testing
