#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/devices/cuda/check.hpp>
#include <millrace/devices/cuda/device.hpp>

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

void place_thread(const NearbyCores& cores, const std::string& name) {
  cores.adopt_thread();
  name_this_thread(name);
}

}  // namespace

CudaDevice::CudaDevice(int ordinal, const DeviceOptions& options,
                       const std::shared_ptr<Communicators>& communicators, std::size_t rank)
    : parts_{{ordinal, options}, communicators, rank, communicators->make_timeline(rank)},
      copy_(parts_, StreamKind::copy),
      compute_(parts_, StreamKind::compute),
      communication_(parts_, StreamKind::communication),
      nvml_(pci_address(ordinal)) {
  parts_.gpu.has_peers = communicators->has_peers();
  parts_.timeline->start(
      [cores = parts_.gpu.nearby, name = name() + " polling"] { place_thread(cores, name); });
}

CudaDevice::~CudaDevice() {
  drain();
  parts_.communicators->leave(parts_.rank);
  // Freeing the workspaces could wait for a peer's collective, if leaving has just ended one.
  parts_.communicators->await_abort();
  parts_.timeline->stop();
}

void CudaDevice::abort(const std::string& reason) {
  parts_.timeline->fail(std::make_exception_ptr(Error(name() + " was aborted: " + reason)));
}

void CudaDevice::adopt_thread() {
  place_thread(parts_.gpu.nearby, name() + " issuing");
}

std::optional<std::int64_t> CudaDevice::free_memory() const {
  const DeviceGuard guard(parts_.gpu.ordinal);
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return static_cast<std::int64_t>(free);
}

void CudaDevice::drain() {
  copy_.drain();
  compute_.drain();
  communication_.drain();
}

/// Freeing would wait for the GPU anyway, but blindly, and CUDA does not promise that it does.
template <class Memory>
std::shared_ptr<void> CudaDevice::share(Memory memory) {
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

std::unique_ptr<backend::Recording> CudaDevice::end_recording() {
  GraphExec graph = compute_.end_capture();
  if (graph.get() == nullptr) return nullptr;
  return std::make_unique<GraphRecording>(compute_, share(std::move(graph)));
}

std::shared_ptr<void> CudaDevice::allocate_bytes(std::size_t bytes) {
  return share(parts_.gpu.allocate(bytes));
}

std::shared_ptr<void> CudaDevice::allocate_pinned_bytes(std::size_t bytes) {
  return share(parts_.gpu.allocate_pinned(bytes));
}

}  // namespace millrace::cuda
