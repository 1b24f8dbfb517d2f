// What the back end does when CUDA or NCCL lets it down, and what it asks of them when all is well.

#include <future>
#include <thread>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cuda_runtime_api.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/device.hpp>

#include "mocked.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::MessageMatches;

/// Tensors for a little of everything that a training step does.
struct Replica {
  explicit Replica(const std::shared_ptr<Device>& on) : device(on) {
    for (const Tensor& tensor : {weight, input}) device->compute_stream().run(ops::Zero{tensor});
    std::ranges::fill(staged.span<float>(), 1.0F);
    device->synchronize();
  }

  void forward() const {
    Stream& compute = device->compute_stream();
    device->copy_stream().wait(*compute.record());
    device->copy_stream().copy(staged, input);
    compute.wait(*device->copy_stream().record());
    compute.run(ops::Linear{.input = input, .weight = weight, .output = output});
    compute.run(ops::Add{input, output, output});
  }

  void step() const {
    forward();
    Stream& communication = device->communication_stream();
    communication.wait(*device->compute_stream().record());
    communication.all_reduce(output);
    device->compute_stream().wait(*communication.record());
  }

  std::string outcome() const {
    try {
      device->synchronize();
      return "done";
    } catch (const Error& error) {
      return error.what();
    }
  }

  std::shared_ptr<Device> device;
  Tensor staged = device->allocate_pinned({4, 8}, DType::f32);
  Tensor input = device->allocate({4, 8}, DType::f32);
  Tensor weight = device->allocate({8, 8}, DType::f32);
  Tensor output = device->allocate({4, 8}, DType::f32);
};

std::vector<Replica> open_replicas(const char* spec, const DeviceOptions& options = {}) {
  const Devices devices = open_devices(spec, options);
  return {devices.begin(), devices.end()};
}

/// Returns how each replica ended.
std::vector<std::string> take_steps(const std::vector<Replica>& replicas, int steps) {
  std::vector<std::string> outcomes(replicas.size());
  std::vector<std::jthread> threads;
  threads.reserve(replicas.size());
  for (std::size_t rank = 0; rank < replicas.size(); ++rank) {
    threads.emplace_back([&, rank] {
      for (int step = 0; step < steps; ++step) replicas[rank].step();
      outcomes[rank] = replicas[rank].outcome();
    });
  }
  threads.clear();
  return outcomes;
}

void check_input_error(const char* spec, const char* words) {
  CHECK_THROWS_MATCHES(open_devices(spec), InputError, MessageMatches(ContainsSubstring(words)));
}

}  // namespace

TEST_CASE_METHOD(Mocked, "a machine without a usable GPU says why") {
  check_input_error("cuda:4", "cuda:4");
  mocks::configure({.devices = 0});
  check_input_error("cuda", "GPU");
  CHECK(open_devices("auto").front()->kind() == DeviceKind::cpu);
  for (const int version : {0, 12080}) {
    mocks::configure({.driver_version = version});
    check_input_error("cuda:0", CUDART_VERSION < 13000 ? "driver 525" : "driver 580");
  }
}

TEST_CASE_METHOD(Mocked, "warmed-up steps neither allocate, plan nor block") {
  const auto replicas = open_replicas("cuda");
  take_steps(replicas, 1);
  const mocks::Counters before = mocks::counters();
  CHECK(take_steps(replicas, 20) == std::vector<std::string>(4, "done"));
  const mocks::Counters after = mocks::counters();
  CHECK(after.collectives - before.collectives == 4 * 20);
  CHECK(after.allocations == before.allocations);
  CHECK(after.frees == before.frees);
  CHECK(after.heuristic_queries == before.heuristic_queries);
  CHECK(after.synchronizations == before.synchronizations);

  std::vector<float> sums(32);
  replicas[2].device->download(replicas[2].output, sums.data());
  CHECK(sums == std::vector<float>(32, 4));
}

TEST_CASE_METHOD(Mocked, "f32 products round to TF32 only when that is allowed") {
  const bool tf32 = GENERATE(false, true);
  const auto device = open_devices("cuda:3", {.tf32 = tf32}).front();
  const Tensor factor = device->allocate({1, 1}, DType::f32);
  const Tensor product = device->allocate({1, 1}, DType::f32);
  float value = 1 + 0x1p-20F;
  device->upload(&value, factor);
  device->compute_stream().run(ops::Linear{.input = factor, .weight = factor, .output = product});
  device->download(product, &value);
  CHECK(value == (tf32 ? 1 : 1 + 0x1p-19F));
}

TEST_CASE_METHOD(Mocked, "a fault on one device ends the steps of all, with its cause") {
  const auto [fault, cause] = GENERATE(table<const char*, const char*>({
      {"error:cudaLaunchKernel:1:3", "add failed"},
      {"crash:cudaLaunchKernel:1:3", "cuda:1"},
      {"error:cudaMemcpyAsync:1:3", "copy failed"},
      {"crash:cudaMemcpyAsync:1:3", "cuda:1"},
      {"error:cublasLtMatmul:1:3", "EXECUTION_FAILED"},
      {"error:cudaEventRecord:1:9", "recording an event"},
      {"error:cudaStreamWaitEvent:1:5", "waiting for an event"},
      {"error:cudaEventQuery:1:2", "cudaErrorUnknown"},
      {"error:ncclAllReduce:1:3", "NCCL"},
      {"crash:ncclAllReduce:1:3", "NCCL"},
  }));
  const int seed = GENERATE(range(0, 5));
  CAPTURE(fault, seed);
  mocks::configure({.seed = seed});
  const auto replicas = open_replicas("cuda:0,1,2");
  mocks::inject(fault);
  // The host runs ahead, so a peer may be past its last collective by the time that a poll fails.
  take_steps(replicas, 5);
  for (const std::string& outcome : take_steps(replicas, 1)) {
    CHECK_THAT(outcome, ContainsSubstring("cuda:1") && ContainsSubstring(cause));
  }
}

TEST_CASE_METHOD(Mocked, "a peer that is missing or stuck hits the time-out") {
  const auto replicas = open_replicas("cuda:0,1", {.timeout = std::chrono::milliseconds(20)});
  const std::int64_t aborts = mocks::counters().aborts;
  SECTION("missing") {
    replicas[0].step();
    CHECK_THAT(replicas[0].outcome(), ContainsSubstring("timed out"));
    replicas[1].step();
    CHECK_THAT(replicas[1].outcome(), ContainsSubstring("timed out"));
  }
  SECTION("stuck") {
    mocks::inject(GENERATE("stall:ncclAllReduce:1:1", "stall:cudaLaunchKernel:1:1"));
    for (const std::string& outcome : take_steps(replicas, 2)) {
      CHECK_THAT(outcome, ContainsSubstring("timed out"));
    }
    mocks::resume();
  }
  CHECK(comes_true([=](const mocks::Counters& now) { return now.aborts == aborts + 2; }));
}

TEST_CASE_METHOD(Mocked, "an abort frees a peer that waits, though its own device is stuck") {
  const auto replicas = open_replicas("cuda:0,1");
  mocks::inject("stall:cudaLaunchKernel:1:1");
  replicas[1].forward();
  // Its thread waits too, for the peer's half of the first sum.
  const std::int64_t collectives = mocks::counters().collectives;
  auto issuing = std::async(std::launch::async, [&] { replicas[0].step(); });
  CHECK(comes_true([=](const mocks::Counters& now) { return now.collectives > collectives; }));
  replicas[1].device->abort("enough");
  issuing.get();
  CHECK_THAT(replicas[0].outcome(), !ContainsSubstring("cuda:0"));
  for (const Replica& replica : replicas)
    CHECK_THAT(replica.outcome(), ContainsSubstring("enough"));
  mocks::resume();
}

TEST_CASE_METHOD(Mocked, "running out of memory says how much, and the device goes on") {
  mocks::configure({.memory_mib = 100});
  const auto replicas = open_replicas("cuda:1");
  Device& device = *replicas[0].device;
  CHECK_THROWS_AS(device.allocate({90 << 20}, DType::u8), OutOfMemory);
  CHECK_THROWS_WITH(device.allocate({90 << 20}, DType::u8), ContainsSubstring("cuda:1") &&
                                                                ContainsSubstring("90.0 MiB") &&
                                                                ContainsSubstring("--batch-size"));
  mocks::inject("error:cudaHostAlloc:1:1");
  CHECK_THROWS_WITH(device.allocate_pinned({1}, DType::u8), ContainsSubstring("pinned"));
  replicas[0].step();
  CHECK(replicas[0].outcome() == "done");
}

TEST_CASE_METHOD(Mocked, "a failure while opening is an error, and leaves nothing behind") {
  const char* fault =
      GENERATE("error:cudaSetDevice:1:1", "error:cudaStreamCreateWithPriority:1:2",
               "error:cudaMalloc:1:1", "error:cudaMalloc:1:4", "error:cudaEventCreateWithFlags:1:1",
               "error:ncclCommInitRankConfig:1:1", "crash:ncclCommInitRankConfig:1:1",
               "error:ncclAllReduce:1:1", "crash:ncclAllReduce:1:2");
  CAPTURE(fault);
  mocks::inject(fault);
  // On a new thread, so that no call restores a device that an earlier test left current.
  auto opening = std::async(std::launch::async, [] { return open_devices("cuda:0,1,2"); });
  CHECK_THROWS_AS(opening.get(), Error);
}

}  // namespace millrace::testing
