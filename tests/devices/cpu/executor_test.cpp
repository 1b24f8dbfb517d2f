#include <future>
#include <stdexcept>
#include <thread>

#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/services.hpp>

#include "devices/support/rig.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

/// Keeps a replica's thread inside an op until it is opened.
class Gate {
 public:
  explicit Gate(Device& device) {
    device.compute_stream().run(
        ops::Custom{.cpu = [future = opened_.get_future().share()] { future.wait(); }});
    passed_ = device.compute_stream().record();
  }

  const Event& passed() const { return *passed_; }
  void open() { opened_.set_value(); }

 private:
  std::promise<void> opened_;
  EventPtr passed_;
};

Tensor floats(Device& device, const std::vector<float>& values) {
  Tensor tensor = device.allocate({std::ssize(values)}, DType::f32);
  device.upload(values.data(), tensor);
  return tensor;
}

/// Adds 1 to `value` so many times, in brief ops.
void count_steps(Device& device, const TensorView& value, int steps) {
  for (int i = 0; i < steps; ++i) device.compute_stream().run(ops::Convert{value, value, 1, 1});
}

/// Gives whether the device had failed by this point of its compute stream.
std::shared_future<bool> at_leisure(Device& device, Tensor held = {}) {
  // A second call would throw from `set_value`.
  const auto failed = std::make_shared<std::promise<bool>>();
  std::shared_future<bool> result = failed->get_future();
  device.services().when_done_at_leisure(
      *device.compute_stream().record(),
      [failed, held = std::move(held)](const std::exception_ptr& error) {
        failed->set_value(error != nullptr);
      });
  return result;
}

}  // namespace

TEST_CASE("a stream that waits for an event holds only itself up") {
  const Devices devices = open_devices("cpu:2");
  Device& device = *devices[1];
  Gate gate(*devices[0]);
  bool ran = false;
  device.copy_stream().wait(gate.passed());
  device.copy_stream().run(ops::Custom{.cpu = [&] { ran = true; }});
  device.compute_stream().synchronize();
  device.communication_stream().synchronize();
  CHECK_FALSE(ran);
  gate.open();
  device.copy_stream().synchronize();
  CHECK(ran);
}

TEST_CASE("a stream that waits in a collective holds only itself up") {
  const Devices devices = open_devices("cpu:2");
  const Tensor first = floats(*devices[0], {1});
  const Tensor second = floats(*devices[1], {2});
  devices[0]->communication_stream().all_reduce(first);
  devices[0]->compute_stream().synchronize();
  CHECK(*first.as<float>() == 1);
  devices[1]->communication_stream().all_reduce(second);
  devices[0]->synchronize();
  CHECK(*first.as<float>() == 3);
}

TEST_CASE("memory is not reused while a held-up stream needs it") {
  const Devices devices = open_devices("cpu:2");
  Device& device = *devices[1];
  const Tensor result = floats(device, {0});
  Gate gate(*devices[0]);
  device.copy_stream().wait(gate.passed());
  device.copy_stream().copy(floats(device, {7}), result);
  for (int i = 0; i < 20; ++i) floats(device, {-1});
  gate.open();
  device.synchronize();
  CHECK(*result.as<float>() == 7);
}

TEST_CASE("all_reduce sums in rank order") {
  const Devices devices = open_devices("cpu:4");
  const std::vector<float> terms{1, 0x1p30F, -0x1p30F, 3};
  std::vector<Tensor> tensors;
  tensors.reserve(4);
  for (int rank = 0; rank < 4; ++rank) {
    tensors.push_back(floats(*devices[rank], std::vector(100'003, terms[rank])));
  }
  for (const int rank : {2, 1, 3, 0})
    devices[rank]->communication_stream().all_reduce(tensors[rank]);
  for (int rank = 0; rank < 4; ++rank) {
    devices[rank]->synchronize();
    const auto sums = tensors[rank].span<float>();
    CHECK_CLOSE(Values(sums.begin(), sums.end()), Values(sums.size(), 3));
  }
}

TEST_CASE("an all_reduce of different sizes fails on every replica") {
  const Devices devices = open_devices("cpu:2");
  const Tensor first = floats(*devices[0], {1, 2});
  const Tensor second = floats(*devices[1], {1, 2, 3});
  CHECK_THROWS_WITH(devices[0]->compute_stream().all_reduce(first),
                    ContainsSubstring("communication stream"));
  devices[0]->communication_stream().all_reduce(first);
  devices[1]->communication_stream().all_reduce(second);
  for (const auto& device : devices) {
    CHECK_THROWS_WITH(device->synchronize(),
                      ContainsSubstring("cpu:0 gave f32[2], but cpu:1 gave f32[3]"));
  }
}

TEST_CASE("closing a replica fails the collective that waits for it, and blocks on none") {
  Devices devices = open_devices("cpu:3");
  for (const int rank : {0, 1}) {
    devices[rank]->communication_stream().all_reduce(floats(*devices[rank], {1}));
  }
  const EventPtr orphan = devices[1]->communication_stream().record();
  devices[1].reset();
  devices[2].reset();
  CHECK_THROWS_WITH(devices[0]->synchronize(), ContainsSubstring("cpu:2 was closed"));
  CHECK_THAT(outcome_of(*orphan), ContainsSubstring("cpu:2 was closed"));
}

TEST_CASE("an abort amid running collectives ends them all") {
  for (int delay = 0; delay < 12; ++delay) {
    const Devices devices = open_devices("cpu:3");
    on_each_rank(devices, [&](int rank) {
      Device& device = *devices[rank];
      const Tensor values = device.allocate({140'000}, DType::f32);
      device.communication_stream().run(ops::Zero{values});
      for (int i = 0; i < 12; ++i) {
        if (rank == 1 && i == delay) {
          device.copy_stream().wait(*device.communication_stream().record());
          device.copy_stream().run(ops::Custom{.cpu = [&device] { device.abort("enough"); }});
        }
        device.communication_stream().all_reduce(values);
      }
      if (rank != 1) device.communication_stream().all_reduce(values);
    });
    for (const int rank : {0, 2, 1}) {
      CHECK_THROWS_WITH(devices[rank]->synchronize(), "cpu:1 was aborted: enough");
    }
  }
}

TEST_CASE("an op that throws fails its device and those that wait for it, and drops later work") {
  const Devices devices = open_devices("cpu:3");
  Stream& stream = devices[0]->compute_stream();
  bool ran = false;
  Gate gate(*devices[0]);
  stream.run(ops::Custom{.cpu = [] { throw std::range_error("broken"); }});
  stream.run(ops::Custom{.cpu = [&] { ran = true; }});
  devices[1]->copy_stream().wait(*stream.record());
  gate.open();
  CHECK_THROWS_AS(stream.synchronize(), std::range_error);
  CHECK_THROWS_WITH(devices[1]->synchronize(), "broken");
  CHECK_NOTHROW(devices[2]->synchronize());
  CHECK(outcome_of(gate.passed()).empty());
  CHECK_FALSE(ran);
}

TEST_CASE("a callback may enqueue on any stream") {
  const Devices devices = open_devices("cpu:2");
  std::promise<void> finished;
  std::function<void(int)> hop;
  int hops = 0;
  hop = [&](int left) {
    if (left == 0) return finished.set_value();
    Device& device = *devices[left / 2 % 2];
    Stream& stream = left % 3 == 0 ? device.copy_stream() : device.compute_stream();
    stream.run(ops::Custom{.cpu = [&] { ++hops; }});
    stream.record()->when_done([&hop, left](const std::exception_ptr&) { hop(left - 1); });
  };
  hop(200);
  finished.get_future().wait();
  for (const auto& device : devices) device->synchronize();
  CHECK(hops == 200);
}

TEST_CASE("a callback may drop the last reference to its device") {
  Devices devices = open_devices("cpu");
  const std::weak_ptr<Device> watched = devices[0];
  Gate gate(*devices[0]);
  gate.passed().when_done([last = floats(*open_devices("cpu")[0], {1})](const auto&) {});
  gate.passed().when_done([last = devices[0]->allocate({1}, DType::u8)](const auto&) {});
  const EventPtr later = devices[0]->compute_stream().record();
  devices.clear();
  gate.open();
  CHECK(outcome_of(*later).empty());
  CHECK(watched.expired());
}

TEST_CASE("a callback at leisure waits neither for more work nor for long work") {
  const Devices devices = open_devices("cpu");
  Device& device = *devices[0];
  const Tensor value = floats(device, {0});
  Stream& stream = device.compute_stream();
  for (const int steps : {0, 3, 2000, 40, 0, 700, 5}) {
    Gate gate(device);
    const auto call = at_leisure(device);
    // The op that waits for the call is enqueued once that is put off.
    const auto has_run = std::make_shared<std::promise<void>>();
    const auto ran = has_run->get_future();
    stream.record()->when_done([&stream, call, has_run](const auto&) {
      stream.run(ops::Custom{.cpu = [call, has_run] {
        call.wait();
        has_run->set_value();
      }});
    });
    count_steps(device, value, steps);
    gate.open();
    ran.wait();
    CHECK_FALSE(call.get());
  }
  Gate gate(device);
  const auto last = at_leisure(device);
  gate.open();
  CHECK_FALSE(last.get());
  CHECK(*value.as<float>() == 2748);
}

TEST_CASE("a callback at leisure gets only the errors from before its event") {
  const Devices devices = open_devices("cpu");
  Device& device = *devices[0];
  const Tensor value = floats(device, {0});
  Gate gate(device);
  const auto before = at_leisure(device);
  device.compute_stream().run(ops::Custom{.cpu = [] { throw std::range_error("broken"); }});
  const auto after = at_leisure(device);
  count_steps(device, value, 100);
  device.compute_stream().record();
  gate.open();
  CHECK_FALSE(before.get());
  CHECK(after.get());
}

TEST_CASE("a callback at leisure may hold the last reference to its device") {
  Devices devices = open_devices("cpu");
  const std::weak_ptr<Device> watched = devices[0];
  Tensor value = floats(*devices[0], {0});
  Gate gate(*devices[0]);
  const auto call = at_leisure(*devices[0], value);
  count_steps(*devices[0], value, 100);
  const EventPtr later = devices[0]->compute_stream().record();
  value = {};
  devices.clear();
  gate.open();
  CHECK_FALSE(call.get());
  CHECK(outcome_of(*later).empty());
  while (!watched.expired()) std::this_thread::yield();
}

TEST_CASE("closing a replica finishes its work") {
  std::vector<float> values(3, 1);
  open_devices("cpu")[0]->compute_stream().run(ops::Zero{{values.data(), {3}}});
  CHECK(values == std::vector<float>(3, 0));
}

TEST_CASE("only timed events of one replica give a duration") {
  const Devices devices = open_devices("cpu:2");
  const EventPtr timed = devices[0]->copy_stream().record(Timing::on);
  const EventPtr untimed = devices[0]->copy_stream().record();
  const EventPtr foreign = devices[1]->copy_stream().record(Timing::on);
  for (const auto& device : devices) device->synchronize();
  CHECK_THROWS_AS(untimed->since(*timed), Error);
  CHECK_THROWS_AS(foreign->since(*timed), Error);
}

}  // namespace millrace::testing
