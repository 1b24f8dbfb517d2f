#include "mocks/capture.hpp"

#include <algorithm>
#include <utility>

namespace millrace::mocks {
namespace {

std::vector<Capture*>& open_captures() {
  static auto* const all = new std::vector<Capture*>;
  return *all;
}

template <class Condition>
cudaError_t invalidate_those(Condition forbids) {
  cudaError_t error = cudaSuccess;
  for (Capture* capture : open_captures()) {
    if (forbids(*capture)) error = capture->invalidate(cudaErrorStreamCaptureUnsupported);
  }
  return error;
}

}  // namespace

void Capture::begin(const std::shared_ptr<Stream>& stream, cudaStreamCaptureMode mode) {
  stream->capture() = std::make_shared<Capture>(Capture{stream, mode, std::this_thread::get_id()});
  stream->capture()->streams[stream] = {};
  open_captures().push_back(stream->capture().get());
}

cudaError_t Capture::end() {
  const Clock joined = streams.at(origin);
  std::erase(open_captures(), this);
  for (const auto& [stream, clock] : std::exchange(streams, {})) stream->capture() = nullptr;
  if (invalidated) return cudaErrorStreamCaptureInvalidated;
  const auto is_joined = [&](Moment moment) { return joined.includes(moment); };
  return std::ranges::all_of(moments, is_joined) ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
}

void Capture::add(Stream& stream, Work node) {
  work.push_back(std::move(node));
  moments.push_back({stream.id(), work.size()});
  for (auto& [member, clock] : streams) {
    if (member.get() == &stream) clock.add(moments.back());
  }
}

cudaError_t Capture::invalidate(cudaError_t error) {
  invalidated = true;
  return error;
}

cudaStreamCaptureMode& thread_capture_mode() {
  thread_local cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  return mode;
}

cudaError_t refuse_unsafe_call() {
  const cudaStreamCaptureMode own = thread_capture_mode();
  return invalidate_those([own](const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) {
      return own != cudaStreamCaptureModeRelaxed && capture.mode != cudaStreamCaptureModeRelaxed;
    }
    return own == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal;
  });
}

cudaError_t refuse_while_capturing(int device) {
  return invalidate_those([device](const Capture& capture) {
    return std::ranges::any_of(
        capture.streams, [device](const auto& each) { return each.first->device() == device; });
  });
}

cudaError_t wait_in_capture(const std::shared_ptr<Stream>& stream,
                            const std::shared_ptr<Capture>& source, const Clock& before) {
  std::shared_ptr<Capture>& own = stream->capture();
  if (!source || source->streams.empty()) {
    return own ? own->invalidate(cudaErrorStreamCaptureIsolation) : cudaErrorCapturedEvent;
  }
  if (source->invalidated) return cudaErrorStreamCaptureInvalidated;
  if (own && own != source) return own->invalidate(source->invalidate(cudaErrorStreamCaptureMerge));
  if (stream->device() != source->origin->device()) {
    shim::breach("cudaStreamWaitEvent: a graph that spans devices has no mock");
  }
  own = source;
  source->streams[stream].join(before);
  return cudaSuccess;
}

}  // namespace millrace::mocks
