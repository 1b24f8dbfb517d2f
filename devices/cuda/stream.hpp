#pragma once

#include <memory>
#include <mutex>

#include <millrace/devices/cuda/capture.hpp>
#include <millrace/devices/cuda/communicators.hpp>
#include <millrace/devices/cuda/convolutions.hpp>
#include <millrace/devices/cuda/gpu.hpp>
#include <millrace/devices/cuda/matmul.hpp>
#include <millrace/devices/cuda/muon.hpp>
#include <millrace/devices/cuda/sequences.hpp>
#include <millrace/devices/cuda/timeline.hpp>
#include <millrace/devices/stream.hpp>

namespace millrace::cuda {

/// What the streams of one device share.
struct DeviceParts {
  Gpu gpu;
  std::shared_ptr<Communicators> communicators;
  std::size_t rank;
  std::shared_ptr<Timeline> timeline;
};

/// An error while enqueuing fails the device and comes back through its events, as a fault in the
/// work itself would.
class CudaStream final : public Stream {
 public:
  CudaStream(DeviceParts& device, StreamKind kind);

  using Stream::record;
  EventPtr record(Timing timing) override;
  void wait(const Event& event) override;

  /// Blocks until the GPU has left the work so far, even if the device has failed. Safe from any
  /// thread.
  void drain();

  /// Between these two, this thread's work is kept instead of done, and an error is thrown instead
  /// of failing the device.
  void begin_capture();
  GraphExec end_capture();
  void launch(cudaGraphExec_t graph);

 private:
  void enqueue(ops::Any any) override;
  void enqueue_copy(const void* from, void* to, std::size_t bytes) override;
  void enqueue_all_reduce(const TensorView& values) override;

  /// An op goes to the layers that take it, which may use a library, and else to our own kernel.
  template <class Op>
  void submit(const Op& op);
  void submit(const ops::Zero& op);
  void submit(const ops::Linear& op);
  void submit(const ops::LinearInputGradient& op);
  void submit(const ops::LinearParameterGradient& op);
  void submit(const ops::BatchedMatmul& op);
  void submit(const ops::MuonUpdate& op);
  void submit(const ops::Custom& op);

  /// Calls `work` with the device current, unless the device has failed.
  template <class Work>
  void issue(Work work) {
    if (Capture* capture = Capture::current()) return capture->add(stream_.get(), std::ref(work));
    if (device_.timeline->failed()) return;
    try {
      const DeviceGuard guard(device_.gpu.ordinal);
      work();
    } catch (...) {
      device_.timeline->fail_with_current();
    }
  }

  void multiply(const Matmul& matmul);
  MarkPtr mark(Timing timing = Timing::off, bool ends_collective = false);

  DeviceParts& device_;
  StreamHandle stream_;
  DeviceMemory workspace_;
  LaunchContext context_;
  CublasLt cublas_;
  Convolutions convolutions_;
  SequenceLayers sequence_layers_;
  MuonUpdates muon_;
  /// Keeps `drain`'s mark from between a collective's two, where it would hide it from the
  /// time-out, and out of a capture, where it would never be reached.
  std::mutex drain_mutex_;
  std::unique_ptr<Capture> capture_;
};

}  // namespace millrace::cuda
