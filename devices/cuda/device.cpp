#include <array>
#include <utility>

#include <nvtx3/nvToolsExt.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/gpu_scratch.hpp>
#include <millrace/devices/backend/services.hpp>
#include <millrace/devices/cuda/device.hpp>
#include <millrace/devices/cuda/nvml.hpp>
#include <millrace/devices/cuda/stream.hpp>

namespace millrace::cuda {
namespace {

class GraphRecording final : public backend::Recording {
 public:
  /// `graph` points to the executable graph, and keeps the stream's device alive.
  GraphRecording(CudaStream& stream, std::shared_ptr<void> graph)
      : stream_(stream), graph_(std::move(graph)) {}

  void replay() override { stream_.launch(static_cast<cudaGraphExec_t>(graph_.get())); }

 private:
  CudaStream& stream_;
  std::shared_ptr<void> graph_;
};

/// The name, like all that NVTX is told, is for a profiler such as Nsight Systems.
void place_thread(const NearbyCores& cores, const std::string& name) {
  cores.adopt_thread();
  nvtxNameOsThreadA(static_cast<std::uint32_t>(syscall(SYS_gettid)), name.c_str());
}

class CudaDevice final : public Device, backend::Services {
 public:
  CudaDevice(int ordinal, const DeviceOptions& options,
             const std::shared_ptr<Communicators>& communicators, std::size_t rank)
      : parts_{{ordinal, options}, communicators, rank, communicators->make_timeline(rank)},
        nvml_(pci_address(ordinal)) {
    parts_.timeline->start(
        [cores = parts_.gpu.nearby, name = name() + " polling"] { place_thread(cores, name); });
  }

  ~CudaDevice() override {
    drain();
    parts_.communicators->leave(parts_.rank);
    // Freeing the workspaces could wait for a peer's collective, if leaving has just ended one.
    parts_.communicators->await_abort();
    parts_.timeline->stop();
    announce(std::nullopt);
  }

  DeviceKind kind() const override { return DeviceKind::cuda; }
  std::string name() const override { return device_name(parts_.gpu.ordinal); }
  std::string description() const override { return parts_.gpu.description; }
  DeviceCounters counters() const override { return {parts_.gpu.allocations, parts_.gpu.plans}; }
  bool supports(DType type) const override {
    return type != DType::bf16 || parts_.gpu.capability >= 80;
  }

  Stream& copy_stream() override { return copy_; }
  Stream& compute_stream() override { return compute_; }
  Stream& communication_stream() override { return communication_; }

  void abort(const std::string& reason) override {
    parts_.timeline->fail(std::make_exception_ptr(Error(name() + " was aborted: " + reason)));
  }

  backend::Services& services() override { return *this; }

 private:
  // Not a pushed range, which only its own thread could end.
  void announce(const std::optional<backend::Section>& section) override {
    constexpr std::array kinds{"forward", "backward", "update", "evaluation"};
    if (range_) nvtxRangeEnd(*range_);
    range_.reset();
    if (section) range_ = nvtxRangeStartA(kinds.at(static_cast<std::size_t>(section->kind)));
  }

  bool can_record() const override { return true; }
  void begin_recording() override { compute_.begin_capture(); }
  std::unique_ptr<backend::Recording> end_recording() override {
    GraphExec graph = compute_.end_capture();
    if (graph.get() == nullptr) return nullptr;
    return std::make_unique<GraphRecording>(compute_, share(std::move(graph)));
  }

  void adopt_thread() override { place_thread(parts_.gpu.nearby, name() + " issuing"); }
  std::int64_t progress() const override { return parts_.timeline->progress(); }
  backend::Activity activity() const override { return parts_.timeline->activity(); }
  std::optional<double> utilisation() const override { return nvml_.utilisation(); }

  std::optional<std::int64_t> free_memory() const override {
    const DeviceGuard guard(parts_.gpu.ordinal);
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return static_cast<std::int64_t>(free);
  }

  std::unique_ptr<backend::ScratchForecast> forecast_scratch(bool tf32) const override {
    const Gpu& gpu = parts_.gpu;
    return backend::forecast_gpu_scratch(
        {static_cast<std::int64_t>(gpu.memory_bytes), gpu.capability, gpu.options.deterministic},
        tf32);
  }

  std::shared_ptr<void> allocate_bytes(std::size_t bytes) override {
    return share(parts_.gpu.allocate(bytes));
  }
  std::shared_ptr<void> allocate_pinned_bytes(std::size_t bytes) override {
    return share(parts_.gpu.allocate_pinned(bytes));
  }

  /// Freeing would wait for the GPU anyway, but blindly, and CUDA does not promise that it does.
  template <class Memory>
  std::shared_ptr<void> share(Memory memory) {
    struct Owner {
      Owner(std::shared_ptr<Device> of, Memory held)
          : device(std::move(of)), memory(std::move(held)) {}
      ~Owner() {
        if (Capture* capture = Capture::current()) {
          // Nothing may be freed now, and the captured work may name this memory.
          capture->keep(std::make_shared<Owner>(std::move(device), std::move(memory)));
        } else {
          static_cast<CudaDevice&>(*device).drain();
        }
      }

      std::shared_ptr<Device> device;
      Memory memory;
    };
    const auto owner = std::make_shared<Owner>(shared_from_this(), std::move(memory));
    return {owner, owner->memory.get()};
  }

  void drain() {
    copy_.drain();
    compute_.drain();
    communication_.drain();
  }

  DeviceParts parts_;
  CudaStream copy_{parts_, StreamKind::copy};
  CudaStream compute_{parts_, StreamKind::compute};
  CudaStream communication_{parts_, StreamKind::communication};
  Nvml nvml_;
  std::optional<nvtxRangeId_t> range_;  // of the section that is being issued
};

}  // namespace

std::shared_ptr<Device> open_gpu(int ordinal, const DeviceOptions& options,
                                 const std::shared_ptr<Communicators>& communicators,
                                 std::size_t rank) {
  return std::make_shared<CudaDevice>(ordinal, options, communicators, rank);
}

}  // namespace millrace::cuda
