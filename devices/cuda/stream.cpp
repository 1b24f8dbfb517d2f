#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include <nvtx3/nvToolsExtCudaRt.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/gpu_scratch.hpp>
#include <millrace/devices/cuda/kernels/general_kernels.hpp>
#include <millrace/devices/cuda/stream.hpp>

namespace millrace::cuda {
namespace {

struct CudaEvent final : Event {
  CudaEvent(std::shared_ptr<Timeline> owner, MarkPtr point, std::int64_t collectives_before)
      : timeline(std::move(owner)), mark(std::move(point)), collectives(collectives_before) {}

  void when_done(Callback callback) const override {
    timeline->when_settled(*mark, std::move(callback));
  }

  std::chrono::nanoseconds since(const Event& earlier) const override {
    const auto* start = dynamic_cast<const CudaEvent*>(&earlier);
    if (start == nullptr || start->timeline != timeline || start->mark->timing != Timing::on ||
        mark->timing != Timing::on) {
      throw Error("since: both events must be timed, and of one device");
    }
    if (!mark->event || !start->mark->event) std::rethrow_exception(timeline->failure());
    const DeviceGuard guard(timeline->ordinal());
    float milliseconds = 0;
    if (const cudaError_t status =
            cudaEventElapsedTime(&milliseconds, start->mark->event.get(), mark->event.get());
        status != cudaSuccess) {
      check(status, (device_name(timeline->ordinal()) + ": timing two events").c_str());
    }
    return std::chrono::round<std::chrono::nanoseconds>(
        std::chrono::duration<double, std::milli>(milliseconds));
  }

  std::shared_ptr<Timeline> timeline;
  MarkPtr mark;
  std::int64_t collectives;  // that come before it on its own stream
};

/// No stream synchronises with the default one. Collectives get multiprocessors ahead of the
/// backward pass that they overlap, since every other GPU waits for them.
void create_stream(cudaStream_t* stream, StreamKind kind) {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "creating a stream");
  check(cudaStreamCreateWithPriority(stream, cudaStreamNonBlocking,
                                     kind == StreamKind::communication ? highest : lowest),
        "creating a stream");
}

std::size_t workspace_bytes(StreamKind kind) {
  static_assert(backend::other_workspace_bytes == LaunchContext::scratch_bytes);
  return kind == StreamKind::compute ? backend::compute_workspace_bytes
                                     : backend::other_workspace_bytes;
}

const char* stream_name(StreamKind kind) {
  if (kind == StreamKind::copy) return "copy";
  return kind == StreamKind::compute ? "compute" : "communication";
}

}  // namespace

CudaStream::CudaStream(DeviceParts& device, StreamKind kind)
    : Stream(kind),
      device_(device),
      stream_(device.gpu.ordinal, [&](cudaStream_t* stream) { create_stream(stream, kind); }),
      workspace_(device.gpu.allocate(workspace_bytes(kind))),
      context_{stream_.get(), device.gpu.multiprocessors, workspace_.get()},
      cublas_(device.gpu, context_, workspace_bytes(kind)),
      convolutions_(device.gpu, context_, cublas_),
      sequence_layers_(device.gpu, context_, cublas_),
      muon_(device.gpu, context_, cublas_) {
  const std::string name = device_name(device.gpu.ordinal) + " " + stream_name(kind);
  nvtxNameCudaStreamA(stream_.get(), name.c_str());
}

MarkPtr CudaStream::mark(Timing timing, bool ends_collective) {
  return device_.timeline->record(kind(), stream_.get(), timing, ends_collective);
}

EventPtr CudaStream::record(Timing timing) {
  Capture::forbid("record an event or wait for the device");
  const std::int64_t collectives =
      kind() == StreamKind::communication ? device_.communicators->issued_by(device_.rank) : 0;
  return std::make_shared<CudaEvent>(device_.timeline, mark(timing), collectives);
}

void CudaStream::wait(const Event& event) {
  Capture::forbid("wait for an event");
  const auto* other = dynamic_cast<const CudaEvent*>(&event);
  if (other == nullptr) throw Error("wait: a GPU's stream can wait only for a GPU's event");
  if (other->timeline != device_.timeline) {
    other->timeline->add_dependent(*other->mark, device_.timeline);
  }
  issue([&] {
    // This stream would be held up by those collectives, with all that is launched on it.
    if (other->timeline == device_.timeline && kind() != StreamKind::communication &&
        other->collectives > 0) {
      device_.communicators->await_peers(device_.rank, other->collectives);
    }
    check(cudaStreamWaitEvent(stream_.get(), other->mark->event.get(), cudaEventWaitDefault),
          "waiting for an event");
  });
}

void CudaStream::drain() {
  std::unique_lock lock(drain_mutex_);
  const MarkPtr end = mark();
  lock.unlock();
  device_.timeline->await(*end);
  if (!end->error) return;
  // A failure settles the marks while the GPU is still at work. Once NCCL has been aborted, no
  // collective can hold the stream up.
  device_.communicators->abort(end->error);
  device_.communicators->await_abort();
  const DeviceGuard guard(device_.gpu.ordinal, std::nothrow);
  lock.lock();
  cudaStreamSynchronize(stream_.get());
}

void CudaStream::begin_capture() {
  Capture::forbid("record another graph");
  if (device_.timeline->failed()) std::rethrow_exception(device_.timeline->failure());
  capture_ = std::make_unique<Capture>(device_.gpu.ordinal, stream_.get(), drain_mutex_);
}

GraphExec CudaStream::end_capture() {
  if (!capture_) return {};
  if (capture_.get() != Capture::current()) {
    throw Error("a recording must end on the thread that began it");
  }
  return std::exchange(capture_, nullptr)->finish();
}

void CudaStream::launch(cudaGraphExec_t graph) {
  issue([&] { check(cudaGraphLaunch(graph, stream_.get()), "launching a CUDA graph"); });
}

void CudaStream::enqueue_copy(const void* from, void* to, std::size_t bytes) {
  issue([&] { check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()), "copy"); });
}

void CudaStream::enqueue_all_reduce(const TensorView& values) {
  if (!device_.communicators->connected()) return;  // the sum over a world of one
  issue([&] {
    const std::scoped_lock lock(drain_mutex_);
    device_.timeline->begin_collective();
    mark();  // the time-out runs from here, and not while the stream waits for earlier work
    device_.communicators->all_reduce(device_.rank, values, stream_.get());
    mark(Timing::off, true);
  });
}

template <class Op>
void CudaStream::submit(const Op& op) {
  issue([&] {
    if constexpr (requires { convolutions_.enqueue(op); }) {
      convolutions_.enqueue(op);
    } else if constexpr (requires { sequence_layers_.enqueue(op); }) {
      sequence_layers_.enqueue(op);
    } else {
      cuda::run(context_, op);
    }
  });
}

void CudaStream::enqueue(ops::Any any) {
  any.visit([this](const auto& op) { this->submit(op); });
}

void CudaStream::submit(const ops::Zero& op) {
  issue(
      [&] { check(cudaMemsetAsync(op.output.data, 0, op.output.bytes(), stream_.get()), "zero"); });
}

void CudaStream::multiply(const Matmul& matmul) {
  issue([&] { cublas_.enqueue(matmul); });
}

void CudaStream::submit(const ops::Linear& op) {
  multiply({.left = op.input,
            .right = op.weight,
            .output = op.output,
            .right_transposed = true,
            .bias = op.bias,
            .activation = op.activation});
}

void CudaStream::submit(const ops::LinearInputGradient& op) {
  multiply({.left = op.output_gradient, .right = op.weight, .output = op.input_gradient});
}

void CudaStream::submit(const ops::LinearParameterGradient& op) {
  // cuBLASLt's epilogue for this sum is a kernel of its own too, and a slower one.
  if (op.bias_gradient) submit(SumRows{op.output_gradient, op.bias_gradient, op.accumulate});
  if (!op.weight_gradient) return;
  multiply({.left = op.output_gradient,
            .right = op.input,
            .output = op.weight_gradient,
            .left_transposed = true,
            .accumulate = op.accumulate});
}

void CudaStream::submit(const ops::BatchedMatmul& op) {
  constexpr std::int64_t most_batches = 65'535;  // they are an axis of a kernel's grid
  const auto size = [](const TensorView& all) { return all.shape[1] * all.shape[2]; };
  for (std::int64_t first = 0; first < op.output.shape[0]; first += most_batches) {
    const auto matrix = [&](const TensorView& all) {
      return all.slice(first * size(all), {all.shape[1], all.shape[2]});
    };
    multiply({.left = matrix(op.left),
              .right = matrix(op.right),
              .output = matrix(op.output),
              .left_transposed = op.left_transposed,
              .right_transposed = op.right_transposed,
              .batches = std::min(most_batches, op.output.shape[0] - first),
              .strides = {{{0, size(op.left)}, {0, size(op.right)}, {0, size(op.output)}}}});
  }
}

void CudaStream::submit(const ops::MuonUpdate& op) {
  issue([&] { muon_.enqueue(op); });
}

void CudaStream::submit(const ops::Custom& op) {
  if (!op.cuda) {
    throw Error(fmt::format(
        "{}: this op has no `cuda` function; give it one, or pass --devices cpu", op.name));
  }
  issue([&] {
    cudaGetLastError();  // not to blame the op for an earlier call on this thread
    op.cuda(stream_.get());
    check(cudaGetLastError(), op.name);
  });
}

}  // namespace millrace::cuda
