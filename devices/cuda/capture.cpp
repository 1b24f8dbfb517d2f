#include <algorithm>
#include <string>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/devices/cuda/capture.hpp>

namespace millrace::cuda {
namespace {

thread_local Capture* threads_capture = nullptr;

}  // namespace

Capture* Capture::current() {
  return threads_capture;
}

void Capture::forbid(const char* act) {
  Capture* capture = current();
  if (capture == nullptr) return;
  const std::string message = std::string("work for a CUDA graph cannot ") + act;
  if (!capture->failure_) capture->failure_ = std::make_exception_ptr(Error(message));
  throw Error(message);
}

Capture::Capture(int ordinal, cudaStream_t stream, std::mutex& exclusion)
    : ordinal_(ordinal), stream_(stream), exclusion_(exclusion) {
  const DeviceGuard guard(ordinal);
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "starting a CUDA graph");
  threads_capture = this;
}

Capture::~Capture() {
  if (threads_capture != this) return;
  threads_capture = nullptr;
  const DeviceGuard guard(ordinal_, std::nothrow);
  // Even a capture that CUDA has invalidated holds its stream until it is ended.
  cudaGraph_t dropped = nullptr;
  if (cudaStreamEndCapture(stream_, &dropped) == cudaSuccess) cudaGraphDestroy(dropped);
  cudaGetLastError();
}

void Capture::add(cudaStream_t stream, const std::function<void()>& work) {
  if (stream != stream_) forbid("use any stream but its device's compute stream");
  try {
    const DeviceGuard guard(ordinal_);
    work();
    has_work_ = true;
  } catch (...) {
    if (!failure_) failure_ = std::current_exception();
    throw;
  }
}

void Capture::keep(std::shared_ptr<void> memory) {
  if (std::ranges::count(graph_.memory, memory) == 0) graph_.memory.push_back(std::move(memory));
}

GraphExec Capture::finish() {
  if (failure_) std::rethrow_exception(failure_);
  if (!has_work_) return {};
  const DeviceGuard guard(ordinal_);
  const Definition definition(ordinal_, [&](cudaGraph_t* made) {
    threads_capture = nullptr;
    check(cudaStreamEndCapture(stream_, made), "capturing a CUDA graph");
  });
  graph_.executable = {ordinal_, [&](cudaGraphExec_t* made) {
                         check(cudaGraphInstantiateWithFlags(made, definition.get(), 0),
                               "instantiating a CUDA graph");
                       }};
  check(cudaGraphUpload(graph_.get(), stream_), "uploading a CUDA graph");
  return std::move(graph_);
}

}  // namespace millrace::cuda
