#include <algorithm>
#include <fstream>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/backend.hpp>
#include <millrace/devices/cpu/convolution/fft_loops.hpp>
#include <millrace/devices/cpu/host_memory.hpp>
#include <millrace/devices/cpu/loops.hpp>
#include <millrace/devices/cpu/scratch_forecast.hpp>
#include <millrace/devices/cpu/stream.hpp>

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

class CpuDevice final : public Device, backend::Services {
 public:
  explicit CpuDevice(DeviceParts parts) : parts_(std::move(parts)) {
    parts_.executor->start(parts_.name(), [parts = parts_](const std::exception_ptr& error) {
      if (!parts.collective) return;
      const Error closed("all_reduce: " + parts.name() + " was closed before it took part");
      parts.collective->end(error ? error : std::make_exception_ptr(closed));
    });
  }
  ~CpuDevice() override { parts_.executor->close(); }

  DeviceKind kind() const override { return DeviceKind::cpu; }
  std::string name() const override { return parts_.name(); }

  std::string description() const override {
    const int threads = parts_.kernels->threads();
    return processor_name() + ", " + instruction_set() + ", " + std::to_string(threads) +
           (threads == 1 ? " thread" : " threads");
  }

  DeviceCounters counters() const override {
    DeviceCounters counters = parts_.kernels->counters();
    counters.allocations += allocations_;
    return counters;
  }

  Stream& copy_stream() override { return copy_; }
  Stream& compute_stream() override { return compute_; }
  Stream& communication_stream() override { return communication_; }

  void abort(const std::string& reason) override {
    parts_.executor->fail(std::make_exception_ptr(Error(name() + " was aborted: " + reason)));
  }

  backend::Services& services() override { return *this; }

 private:
  std::int64_t progress() const override { return parts_.executor->tasks_done(); }
  backend::Activity activity() const override { return parts_.executor->activity(); }
  void when_done_at_leisure(const Event& event,
                            std::function<void(std::exception_ptr)> callback) override {
    cpu::when_done_at_leisure(event, std::move(callback));
  }
  std::unique_ptr<backend::ScratchForecast> forecast_scratch(bool /*tf32*/) const override {
    return cpu::forecast_scratch(parts_.kernels->threads());
  }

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
    for (const StreamKind stream : stream_kinds) {
      parts_.executor->enqueue(stream, CallTask([memory] {}),
                               stream == stream_kinds.back() ? Wake::now : Wake::later);
    }
  }

  DeviceParts parts_;
  CpuStream copy_{parts_, StreamKind::copy};
  CpuStream compute_{parts_, StreamKind::compute};
  CpuStream communication_{parts_, StreamKind::communication};
  std::atomic<std::int64_t> allocations_ = 0;
};

}  // namespace
}  // namespace cpu

Devices backend::open_cpu_devices(int replicas, const DeviceOptions& options) {
  const int threads = options.threads > 0 ? options.threads : usable_cores();
  std::vector<std::shared_ptr<cpu::Executor>> executors(replicas);
  std::ranges::generate(executors,
                        [&] { return std::make_shared<cpu::Executor>(usable_cores() > replicas); });
  const auto collective = replicas > 1 || options.ranks
                              ? std::make_shared<cpu::Collective>(executors, options.ranks)
                              : nullptr;

  Devices devices;
  for (int rank = 0; rank < replicas; ++rank) {
    const auto kernels = std::make_shared<cpu::Kernels>(std::max(threads / replicas, 1));
    devices.push_back(std::make_shared<cpu::CpuDevice>(
        cpu::DeviceParts{rank, executors[rank], kernels, collective}));
  }
  return devices;
}

bool cpu_multiplies_bf16() {
  return cpu::loops::multiplies_bf16();
}

Versions cpu_library_versions() {
  return {{"oneTBB", cpu::workers_version()},
          {"oneDNN", cpu::onednn_version()},
          {"Highway", cpu::highway_version()}};
}

}  // namespace millrace
