// What a GPU tells profilers and watchers, and where its threads run.

#include <future>
#include <string>
#include <vector>

#include <catch2/generators/catch_generators.hpp>
#include <dlfcn.h>

#include <millrace/devices/backend/services.hpp>
#include <millrace/devices/cuda/wait_timer.hpp>
#include <millrace/devices/device.hpp>

#include "mocked.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {

std::vector<int> listed(const cpu_set_t& set) {
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

std::vector<int> own_cores() {
  cpu_set_t set{};
  sched_getaffinity(0, sizeof set, &set);
  return listed(set);
}

/// Opens cuda:1 where sysfs says this of it, and of node 3.
std::shared_ptr<Device> open_on_node(const std::string& node, const std::string& cores) {
  const ScratchFolder sysfs;
  write_text(sysfs / "bus/pci/devices/d0b1:1b:00.0/numa_node", node + "\n");
  write_text(sysfs / "devices/system/node/node3/cpulist", cores + "\n");
  setenv("MILLRACE_SYSFS", sysfs.path().c_str(), 1);
  const Devices devices = open_devices("cuda:1");
  unsetenv("MILLRACE_SYSFS");
  return devices.front();
}

std::vector<int> cores_once_adopted(Device& device) {
  const auto adopted = [&] {
    device.services().adopt_thread();
    return own_cores();
  };
  return std::async(std::launch::async, adopted).get();
}

}  // namespace

TEST_CASE_METHOD(Mocked,
                 "a profiler sees named streams and threads, and a range for each section") {
  using Names = std::vector<std::string>;
  using enum backend::Section::Kind;
  mocks::take_profiler_log();
  auto device = open_devices("cuda:2").front();
  device->synchronize();
  cores_once_adopted(*device);
  CHECK(mocks::take_profiler_log() == Names{"stream cuda:2 copy", "stream cuda:2 compute",
                                            "stream cuda:2 communication", "thread cuda:2 polling",
                                            "thread cuda:2 issuing"});

  backend::Services& services = device->services();
  for (const auto kind : {forward, backward, update}) services.announce(backend::Section{kind});
  services.announce(std::nullopt);
  services.announce(std::nullopt);
  services.announce(backend::Section{evaluation});
  device.reset();
  CHECK(mocks::take_profiler_log() == Names{"start forward", "end forward", "start backward",
                                            "end backward", "start update", "end update",
                                            "start evaluation", "end evaluation"});
}

TEST_CASE_METHOD(Mocked, "utilisation is NVML's figure for the same card, or none") {
  CHECK(open_devices("cuda:0").front()->services().utilisation() == std::nullopt);

  void* nvml = dlopen(NVML_MOCK, RTLD_NOW);
  REQUIRE(nvml != nullptr);
  if (dlopen("libnvidia-ml.so.1", RTLD_NOW) != nvml) SKIP("the driver's own NVML is loaded");
  mocks::configure({.devices = 3, .first_card = 1});
  Devices devices = open_devices("cuda");
  CHECK(devices[0]->services().utilisation() == 0.2);
  CHECK(devices[1]->services().utilisation() == std::nullopt);  // split by MIG
  CHECK(devices[2]->services().utilisation() == std::nullopt);  // unknown to NVML
  devices.clear();
  CHECK(reinterpret_cast<int (*)()>(dlsym(nvml, "nvml_mock_users"))() == 0);
}

TEST_CASE_METHOD(Mocked, "a GPU's threads and pinned memory keep to its NUMA node") {
  const std::vector<int> all = own_cores();
  if (all.size() < 2) SKIP("one core leaves no choice");
  const std::vector<int> last{all.back()};
  const std::string from = std::to_string(all.back());
  const auto device =
      open_on_node("3", GENERATE(true, false) ? from + "-5000" : "4000-4001," + from);
  CHECK(cores_once_adopted(*device) == last);

  const Tensor pinned = device->allocate_pinned({1}, DType::f32);
  CHECK(listed(mocks::pinning_cores()) == last);
  CHECK(own_cores() == all);

  std::promise<std::vector<int>> polling;
  mocks::inject("stall:cudaEventRecord:1:1");
  device->compute_stream().record()->when_done(
      [&](const auto&) { polling.set_value(own_cores()); });
  mocks::resume();
  CHECK(polling.get_future().get() == last);
}

TEST_CASE_METHOD(Mocked, "threads stay put if the node is unknown or out of reach") {
  const std::string first = std::to_string(own_cores().front());
  const std::string beyond = std::to_string(own_cores().back() + 1);
  CHECK(cores_once_adopted(*open_on_node("-1", first)) == own_cores());
  CHECK(cores_once_adopted(*open_on_node("2", first)) == own_cores());
  CHECK(cores_once_adopted(*open_on_node("3", beyond)) == own_cores());
  CHECK(cores_once_adopted(*open_on_node("3", "none")) == own_cores());
}

TEST_CASE_METHOD(Mocked, "progress and activity tell a stuck GPU from the one that waits for it") {
  using enum backend::Activity;
  const Devices devices = open_devices("cuda:0,1");
  const std::vector<Tensor> values{devices[0]->allocate({1}, DType::f32),
                                   devices[1]->allocate({1}, DType::f32)};
  const backend::Services& waiting = devices[0]->services();
  const backend::Services& stuck = devices[1]->services();
  CHECK(stuck.activity() == idle);
  const std::int64_t before = stuck.progress();

  mocks::inject("stall:cudaMemsetAsync:1:1");
  for (const std::size_t rank : {0, 1}) {
    devices[rank]->communication_stream().run(ops::Zero{values[rank]});
    devices[rank]->communication_stream().all_reduce(values[rank]);
  }
  CHECK(comes_true([&](const auto&) { return waiting.activity() == waiting_for_peers; }));
  CHECK(stuck.activity() == working);
  CHECK(stuck.progress() == before);

  mocks::resume();
  CHECK(comes_true([&](const auto&) { return stuck.activity() == idle; }));
  CHECK(stuck.progress() > before);
  devices[0]->synchronize();
}

TEST_CASE("the time in which a process was stopped does not count as waiting") {
  using namespace std::chrono_literals;
  const cuda::Clock::time_point start{};
  cuda::WaitTimer timer(start);
  CHECK(timer.poll(start + 300ms) == 300ms);
  CHECK(timer.poll(start + 1h) == 1300ms);
  CHECK(timer.poll(start + 1h + 5ms) == 1305ms);
}

}  // namespace millrace::testing
