#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include <millrace/devices/cuda/handle.hpp>

namespace millrace::cuda {

/// Captured work that is ready to launch.
struct GraphExec {
  cudaGraphExec_t get() const { return executable.get(); }

  /// What the work may name, and nothing else is sure to keep alive.
  std::vector<std::shared_ptr<void>> memory;
  Handle<cudaGraphExec_t, cudaGraphExecDestroy> executable;
};

/// While one lives, the work that its thread puts on a stream goes into a CUDA graph instead.
///
/// It is in CUDA's thread-local mode. The global mode would forbid the polling threads to query
/// events and other devices' threads to allocate, and the relaxed one would let a Custom op
/// allocate unnoticed.
class Capture {
 public:
  /// The calling thread's, or null.
  static Capture* current();
  /// If the calling thread has a capture, throws an `Error` that says it cannot `act`. The capture
  /// then fails, even if the error is caught.
  static void forbid(const char* act);

  /// Holds `exclusion`, which must keep other threads from the stream.
  Capture(int ordinal, cudaStream_t stream, std::mutex& exclusion);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  /// Drops the work, unless it was finished.
  ~Capture();

  /// Calls `work`, which enqueues on `stream`. If it throws, the capture fails too.
  void add(cudaStream_t stream, const std::function<void()>& work);
  /// Ties `memory` to the graph's life.
  void keep(std::shared_ptr<void> memory);
  /// Instantiates the graph, and uploads it so that its first launch is as quick as the rest.
  /// Without any work there is nothing to launch, and `get` gives null.
  GraphExec finish();

 private:
  using Definition = Handle<cudaGraph_t, cudaGraphDestroy>;

  int ordinal_;
  cudaStream_t stream_;
  bool has_work_ = false;
  std::exception_ptr failure_;
  GraphExec graph_;
  std::unique_lock<std::mutex> exclusion_;  // let go before `graph_`, whose memory needs the stream
};

}  // namespace millrace::cuda
