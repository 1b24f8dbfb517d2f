#pragma once

// Stream capture, by the rules in the programming guide and cuda_runtime_api.h. As in CUDA, a call
// that breaks one is no breach: it fails, and invalidates the capture.

#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "mocks/stream.hpp"

namespace millrace::mocks {

struct Capture {
  static void begin(const std::shared_ptr<Stream>& stream, cudaStreamCaptureMode mode);
  /// Takes all its streams out of capture mode. Returns whether `work` is a graph.
  cudaError_t end();

  void add(Stream& stream, Work node);
  /// Returns `error`.
  cudaError_t invalidate(cudaError_t error);

  std::shared_ptr<Stream> origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  bool invalidated = false;
  /// In the order of the calls, which every dependency follows.
  std::vector<Work> work;
  std::vector<Moment> moments;  // of `work`
  /// Each stream that takes part, with the captured work that its next must follow.
  std::map<std::shared_ptr<Stream>, Clock> streams;
};

/// What cudaThreadExchangeStreamCaptureMode sets.
cudaStreamCaptureMode& thread_capture_mode();

/// For a call that a graph could not repeat, as an allocation or a query. Invalidates the captures
/// that forbid it on this thread, and returns the error if there are any.
cudaError_t refuse_unsafe_call();

/// The same for a call that covers all of a device's streams, in any mode and on any thread.
cudaError_t refuse_while_capturing(int device);

/// Makes `stream` wait for an event, where one of the two is in a capture. `source` is the event's,
/// and `before` the work in it that the event follows.
cudaError_t wait_in_capture(const std::shared_ptr<Stream>& stream,
                            const std::shared_ptr<Capture>& source, const Clock& before);

}  // namespace millrace::mocks
