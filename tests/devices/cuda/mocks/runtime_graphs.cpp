// The runtime's calls that capture, instantiate and launch graphs.

#include <utility>

#include "mocks/capture.hpp"

using namespace millrace::mocks;

namespace {

struct CapturedWork {
  int device;
  std::vector<Work> nodes;
  cudaStream_t stream = nullptr;  // of its launches
};

/// Handles are numbers that are never used again.
template <class Handle>
std::map<Handle, CapturedWork>& graphs() {
  static auto* const all = new std::map<Handle, CapturedWork>;
  return *all;
}

template <class Handle>
void create_graph(Handle* handle, CapturedWork work) {
  static std::uintptr_t handles = 0x1000;
  *handle = reinterpret_cast<Handle>(++handles);
  graphs<Handle>().emplace(*handle, std::move(work));
  ++machine().counters.live_handles;
}

template <class Handle>
CapturedWork& find_graph(const Call& call, Handle handle) {
  const auto found = graphs<Handle>().find(handle);
  if (found == graphs<Handle>().end()) call.breach("the graph was destroyed, or never made");
  return found->second;
}

template <class Handle>
cudaError_t destroy_graph(const char* name, Handle handle) {
  const Call call(name);
  const int device = find_graph(call, handle).device;
  graphs<Handle>().erase(handle);
  --machine().counters.live_handles;
  return report(health(device));
}

/// What an upload and a launch have in common.
cudaError_t submit_graph(Call& call, CapturedWork& graph, cudaStream_t stream) {
  const auto queue = Stream::find_current(call, stream);
  call.require_current(graph.device, "the graph");
  if (queue->capture()) return queue->capture()->invalidate(cudaErrorStreamCaptureUnsupported);
  if (graph.stream != nullptr && graph.stream != stream) {
    call.breach("using one graph on two streams has no mock");
  }
  graph.stream = stream;
  for (const Work& node : graph.nodes) {
    if (std::ranges::any_of(node.ranges,
                            [](const Range& each) { return each.allocation->freed; })) {
      call.breach(std::string("the graph's ") + node.name + " names memory that was freed");
    }
  }
  if (const auto error = queue->begin(call)) return error;
  queue->enqueue({.name = call.name(), .body = [](Stream&, Lock&) {}, .effect = call.effect()});
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_capture_mode());
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  Call call(__func__);
  const auto queue = Stream::find_current(call, stream);
  if (queue->capture()) return report(cudaErrorIllegalState);
  if (const auto error = queue->begin(call)) return report(error);
  Capture::begin(queue, mode);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  Call call(__func__);
  const auto queue = Stream::find_current(call, stream);
  const std::shared_ptr<Capture> capture = queue->capture();
  *graph = nullptr;
  if (!capture) return report(cudaErrorIllegalState);
  if (capture->origin != queue) return report(capture->invalidate(cudaErrorStreamCaptureUnmatched));
  if (capture->mode != cudaStreamCaptureModeRelaxed &&
      capture->thread != std::this_thread::get_id()) {
    return report(capture->invalidate(cudaErrorStreamCaptureWrongThread));
  }
  if (const auto error = capture->end()) return report(error);
  if (const auto error = call.begin(queue->device(), cudaErrorStreamCaptureInvalidated)) {
    return report(error);
  }
  create_graph(graph, {queue->device(), std::move(capture->work)});
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  Call call(__func__);
  const CapturedWork& work = find_graph(call, graph);
  if (flags != 0) call.breach("these flags have no mock");
  call.require_current(work.device, "the graph");
  // It allocates, and may load modules.
  call.require_no_half_launch(work.device);
  if (const auto error = call.begin(work.device, cudaErrorMemoryAllocation)) return report(error);
  create_graph(executable, work);
  ++machine().counters.graphs;
  return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  Call call(__func__);
  return report(submit_graph(call, find_graph(call, executable), stream));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  Call call(__func__);
  CapturedWork& graph = find_graph(call, executable);
  if (const auto error = submit_graph(call, graph, stream)) return report(error);
  const auto queue = Stream::find(call, stream);
  for (Work& node : graph.nodes) {
    queue->enqueue(node);
    // A wrong result is part of the graph; any other fault strikes once.
    if (node.effect != Effect::wrong) node.effect = Effect::none;
  }
  ++machine().counters.graph_launches;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return destroy_graph(__func__, graph);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return destroy_graph(__func__, executable);
}
