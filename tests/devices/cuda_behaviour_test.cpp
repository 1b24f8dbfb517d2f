// What the CUDA back end promises beyond the device suite, checked on the mocks.

#include <cstdlib>
#include <future>
#include <latch>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/base/notice.hpp>
#include <millrace/devices/device.hpp>

#include "mocks/control.hpp"

namespace millrace {
namespace {

using Catch::Matchers::ContainsSubstring;

Devices open_mocked(const char* spec, const mocks::Settings& settings = {}) {
  setenv("MILLRACE_CUDA_BACK_END", MOCKED_BACK_END, 1);
  mocks::reset();
  mocks::configure(settings);
  return open_devices(spec);
}

Tensor zeros(Device& device, const Shape& shape) {
  Tensor tensor = device.allocate(shape, DType::f32);
  device.compute_stream().run(ops::Zero{tensor});
  device.synchronize();
  return tensor;
}

/// Holds the compute stream up until `mocks::resume`.
EventPtr stall(Device& device, const Tensor& tensor) {
  mocks::inject("stall:cudaLaunchKernel:" + device.name().substr(5) + ":1");
  device.compute_stream().run(ops::Relu{tensor, tensor});
  return device.compute_stream().record();
}

TEST_CASE("two GPUs' callbacks may each let go of the other's last tensor") {
  Devices devices = open_mocked("cuda:0,1");
  const std::vector<std::weak_ptr<Device>> watched(devices.begin(), devices.end());
  std::vector<Tensor> tensors = {zeros(*devices[0], {4}), zeros(*devices[1], {4})};
  const auto both_called = std::make_shared<std::latch>(2);
  std::vector<std::future<void>> finished;
  for (const int rank : {0, 1}) {
    const auto done = std::make_shared<std::promise<void>>();
    finished.push_back(done->get_future());
    stall(*devices[rank], tensors[rank])
        ->when_done([both_called, done, other = tensors[1 - rank]](const auto&) mutable {
          both_called->arrive_and_wait();
          other = {};
          done->set_value();
        });
  }
  tensors.clear();
  devices.clear();
  mocks::resume();
  for (const auto& each : finished) each.wait();
  for (const auto& device : watched) CHECK(device.expired());
}

TEST_CASE("a collective fails at once if a peer is closed, before or after it starts") {
  const bool before = GENERATE(true, false);
  Devices devices = open_mocked("cuda:0,1");
  const Tensor values = zeros(*devices[0], {4});
  if (before) devices.pop_back();
  devices[0]->communication_stream().all_reduce(values);
  if (!before) devices.pop_back();
  CHECK_THROWS_WITH(devices[0]->synchronize(), ContainsSubstring("cuda:1 was closed"));
}

TEST_CASE("a failure reaches a GPU that waits for its event, and no other") {
  const bool waits_first = GENERATE(true, false);
  const Devices devices = open_mocked("cuda:0,1,2");
  const Tensor tensor = zeros(*devices[0], {4});
  const EventPtr event = stall(*devices[0], tensor);
  if (waits_first) devices[1]->copy_stream().wait(*event);
  devices[0]->abort("enough");
  if (!waits_first) devices[1]->copy_stream().wait(*event);
  CHECK_THROWS_WITH(devices[1]->synchronize(), ContainsSubstring("cuda:0 was aborted: enough"));
  CHECK_NOTHROW(devices[2]->synchronize());
  mocks::resume();
}

// Each sum is as a shared batch norm's: the compute stream waits for it, and then goes on.
TEST_CASE("a GPU's thread waits for a late peer before it can fill its launch queue") {
  const bool waits_for_sums = GENERATE(true, false);
  const Devices devices = open_mocked("cuda:0,1", {.launch_queue = 256});
  const std::vector<Tensor> sums{zeros(*devices[0], {4}), zeros(*devices[1], {4})};
  const auto issue = [&](int rank) {
    Stream& compute = devices[rank]->compute_stream();
    Stream& link = devices[rank]->communication_stream();
    for (int layer = 0; layer < 300; ++layer) {
      if (waits_for_sums) link.wait(*compute.record());
      link.all_reduce(sums[rank]);
      if (!waits_for_sums) continue;
      compute.wait(*link.record());
      for (int i = 0; i < 10; ++i) compute.run(ops::Relu{sums[rank], sums[rank]});
    }
    devices[rank]->synchronize();
  };
  const std::int64_t before = mocks::counters().collectives;
  auto fast = std::async(std::launch::async, issue, 0);
  // It cannot end alone. The wait only gives a thread that is not held the time to overrun.
  CHECK(fast.wait_for(std::chrono::milliseconds(300)) == std::future_status::timeout);
  CHECK(mocks::counters().collectives - before <= (waits_for_sums ? 1 : 32));
  issue(1);
  CHECK_NOTHROW(fast.get());
}

TEST_CASE("a GPU that the build has no code for is refused, with the cure") {
  open_mocked("cuda:0");
  mocks::inject("error:cudaFuncGetAttributes:0:1");
  CHECK_THROWS_WITH(open_devices("cuda:0"), ContainsSubstring("has no code for cuda:0") &&
                                                ContainsSubstring("90 in MILLRACE_CUDA_ARCH"));
}

TEST_CASE("NCCL stays on loopback unless the user says otherwise, and one GPU leaves it alone") {
  unsetenv("NCCL_SOCKET_IFNAME");
  open_mocked("cuda:0");
  CHECK(std::getenv("NCCL_SOCKET_IFNAME") == nullptr);
  open_mocked("cuda:0,1");
  CHECK(std::string(std::getenv("NCCL_SOCKET_IFNAME")) == "=lo");
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  open_mocked("cuda:0,1");
  CHECK(std::string(std::getenv("NCCL_SOCKET_IFNAME")) == "lo");
}

TEST_CASE("slices of a batch share their plans, and each fallback is announced once") {
  using enum mocks::Heuristic;
  const auto [heuristic, plans, notices] =
      GENERATE(table<mocks::Heuristic, int, int>({{usual, 1, 0}, {plain, 2, 1}, {none, 2, 2}}));
  const auto device = open_mocked("cuda:0", {.heuristic = heuristic}).front();
  const Tensor input = zeros(*device, {5, 4});
  const Tensor weight = zeros(*device, {4, 4});
  const Tensor bias = zeros(*device, {4});
  const Tensor output = zeros(*device, {5, 4});

  int seen = 0;
  const NoticeHandler before = set_notice_handler([&](const std::string&) { ++seen; });
  for (int row = 0; row < 5; ++row) {
    device->compute_stream().run(ops::Linear{.input = input.rows(row, 1),
                                             .weight = weight,
                                             .bias = bias,
                                             .output = output.rows(row, 1)});
  }
  set_notice_handler(before);
  device->synchronize();
  CHECK(device->counters().plans == plans);
  CHECK(seen == notices);
}

}  // namespace
}  // namespace millrace
