#include <algorithm>
#include <cstring>
#include <fstream>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/backend.hpp>
#include <millrace/devices/cpu/collective.hpp>
#include <millrace/devices/cpu/event.hpp>
#include <millrace/devices/cpu/executor.hpp>
#include <millrace/devices/cpu/host_memory.hpp>
#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>
#include <millrace/devices/cpu/maths.hpp>

namespace millrace {
namespace cpu {
namespace {

std::string processor_name() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

/// What a replica's streams share. The executor's thread keeps the last two alive for its tasks.
struct Parts {
  int rank;
  std::shared_ptr<Executor> executor;
  std::shared_ptr<Maths> maths;
  std::shared_ptr<Collective> collective;  // null for a lone replica

  std::string name() const { return "cpu:" + std::to_string(rank); }
};

class CpuStream final : public Stream {
 public:
  CpuStream(const Parts& parts, Lane lane)
      : parts_(&parts), lane_(lane), kernels_(make_kernels(*parts.executor, lane, *parts.maths)) {}

  EventPtr record(Timing timing) override { return record_event(*parts_->executor, lane_, timing); }
  void wait(const Event& event) override { wait_for_event(*parts_->executor, lane_, event); }

 private:
  backend::Kernels& kernels() override { return *kernels_; }

  void enqueue_copy(const void* from, void* to, std::size_t bytes) override {
    parts_->executor->enqueue(lane_, make_task([=] { std::memmove(to, from, bytes); }),
                              wake_for(static_cast<std::int64_t>(bytes / sizeof(float))));
  }

  void enqueue_all_reduce(const TensorView& values) override {
    if (lane_ != Lane::communication) {
      throw Error("all_reduce: only a device's communication stream can run it");
    }
    if (parts_->collective) {
      parts_->executor->enqueue(lane_, parts_->collective->all_reduce(parts_->rank, values));
    }
  }

  const Parts* parts_;
  Lane lane_;
  std::unique_ptr<backend::Kernels> kernels_;
};

class ReplicaServices final : public backend::Services {
 public:
  explicit ReplicaServices(Executor& executor) : executor_(&executor) {}

  std::int64_t progress() const override { return executor_->tasks_done(); }
  backend::Activity activity() const override { return executor_->activity(); }

 private:
  Executor* executor_;
};

class Replica final : public Device {
 public:
  explicit Replica(Parts parts) : parts_(std::move(parts)) {
    parts_.executor->start(parts_.name(), [parts = parts_](const std::exception_ptr& error) {
      if (!parts.collective) return;
      const Error closed("all_reduce: " + parts.name() + " was closed before it took part");
      parts.collective->end(error ? error : std::make_exception_ptr(closed));
    });
  }
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica() override { parts_.executor->close(); }

  DeviceKind kind() const override { return DeviceKind::cpu; }
  std::string name() const override { return parts_.name(); }

  std::string description() const override {
    const int threads = parts_.maths->threads();
    return processor_name() + ", " + instruction_set() + ", " + std::to_string(threads) +
           (threads == 1 ? " thread" : " threads");
  }

  DeviceCounters counters() const override {
    DeviceCounters counters = parts_.maths->counters();
    counters.allocations += allocations_;
    return counters;
  }

  Stream& copy_stream() override { return copy_; }
  Stream& compute_stream() override { return compute_; }
  Stream& communication_stream() override { return communication_; }

  void abort(const std::string& reason) override {
    parts_.executor->fail(std::make_exception_ptr(Error(name() + " was aborted: " + reason)));
  }

  backend::Services& services() override { return services_; }

 private:
  std::shared_ptr<void> allocate_bytes(std::size_t bytes) override {
    std::shared_ptr<void> memory = allocate_host(bytes);
    ++allocations_;
    return {memory.get(), [device = shared_from_this(), this, memory](void*) mutable {
              free_behind_work(std::exchange(memory, nullptr));
              device.reset();
            }};
  }

  std::shared_ptr<void> allocate_pinned_bytes(std::size_t bytes) override {
    return allocate_bytes(bytes);
  }

  /// The memory goes with the last of three tasks, one at the end of each stream.
  void free_behind_work(const std::shared_ptr<void>& memory) const {
    for (const Lane lane : all_lanes) {
      parts_.executor->enqueue(lane, make_task([memory] {}),
                               lane == all_lanes.back() ? Wake::now : Wake::later);
    }
  }

  Parts parts_;
  ReplicaServices services_{*parts_.executor};
  CpuStream copy_{parts_, Lane::copy};
  CpuStream compute_{parts_, Lane::compute};
  CpuStream communication_{parts_, Lane::communication};
  std::atomic<std::int64_t> allocations_ = 0;
};

}  // namespace
}  // namespace cpu

Devices backend::open_cpu_devices(int replicas, const DeviceOptions& options) {
  const int threads = options.threads > 0 ? options.threads : usable_cores();
  std::vector<std::shared_ptr<cpu::Executor>> executors(replicas);
  std::ranges::generate(executors, [] { return std::make_shared<cpu::Executor>(); });
  const auto collective = replicas > 1 || options.ranks
                              ? std::make_shared<cpu::Collective>(executors, options.ranks)
                              : nullptr;

  Devices devices;
  for (int rank = 0; rank < replicas; ++rank) {
    const auto maths = std::make_shared<cpu::Maths>(std::max(threads / replicas, 1));
    devices.push_back(
        std::make_shared<cpu::Replica>(cpu::Parts{rank, executors[rank], maths, collective}));
  }
  return devices;
}

backend::Versions backend::cpu_versions() {
  return {{"oneTBB", cpu::workers_version()},
          {"oneDNN", cpu::onednn_version()},
          {"Highway", cpu::highway_version()}};
}

}  // namespace millrace
