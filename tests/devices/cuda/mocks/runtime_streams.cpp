// The runtime's streams, events and copies.

#include <chrono>
#include <cstring>

#include "mocks/capture.hpp"

using namespace millrace::mocks;

namespace {

/// One record of an event.
struct Mark {
  bool reached = false;
  Clock clock;
  std::chrono::steady_clock::time_point time;
  /// If set, the mark is never reached, and `clock` has the captured work before it.
  std::shared_ptr<Capture> capture;
};

struct Event {
  int device;
  bool timed;
  std::shared_ptr<Mark> latest;
  OpenCollective holder;
};

std::map<cudaEvent_t, Event>& events() {
  static auto* const all = new std::map<cudaEvent_t, Event>;
  return *all;
}

Event& find_event(const Call& call, cudaEvent_t handle) {
  const auto found = events().find(handle);
  if (found == events().end()) call.breach("the event was destroyed, or never made");
  return found->second;
}

/// CUDA counts an event that was never recorded as done, so a wait for it would do nothing.
Event find_recorded(const Call& call, cudaEvent_t handle) {
  const Event& event = find_event(call, handle);
  if (!event.latest) call.breach("the event was never recorded");
  return event;
}

void wait_for(const Event& event, Lock& lock) {
  machine().progress.wait(
      lock, [&] { return event.latest->reached || health(event.device) != cudaSuccess; });
}

cudaError_t learn_if_reached(const Event& event) {
  if (const auto error = health(event.device)) return report(error);
  if (!event.latest->reached) return cudaErrorNotReady;
  host_learns(event.latest->clock);
  return cudaSuccess;
}

/// For a query or a synchronisation, which captured work could never answer.
cudaError_t refuse_to_ask(Stream& stream) {
  if (stream.capture()) return stream.capture()->invalidate(cudaErrorStreamCaptureUnsupported);
  return refuse_unsafe_call();
}

cudaError_t refuse_to_ask(const Event& event) {
  if (event.latest->capture) return event.latest->capture->invalidate(cudaErrorCapturedEvent);
  return refuse_unsafe_call();
}

cudaError_t create_stream(const char* name, cudaStream_t* stream, unsigned flags) {
  Call call(name);
  if (flags != cudaStreamNonBlocking) call.breach("the stream would wait for the legacy stream");
  if (const auto error = call.begin(call.current_device())) return report(error);
  *stream = Stream::create(call.current_device());
  ++machine().counters.live_handles;
  return cudaSuccess;
}

cudaMemcpyKind direction(const Range& from, const Range& to) {
  const bool to_host = to.allocation->device == pinned;
  if (from.allocation->device == pinned) {
    return to_host ? cudaMemcpyHostToHost : cudaMemcpyHostToDevice;
  }
  return to_host ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
}

}  // namespace

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned int flags) {
  return create_stream(__func__, stream, flags);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned int flags,
                                         int /*priority*/) {
  return create_stream(__func__, stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Call call(__func__);
  const auto queue = Stream::find(call, stream);
  if (queue->capture()) call.breach("the stream is being captured");
  queue->destroy();
  --machine().counters.live_handles;
  return report(health(queue->device()));
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  Call call(__func__);
  const auto queue = Stream::find(call, stream);
  if (const auto error = refuse_to_ask(*queue)) return report(error);
  if (const auto error = call.begin(queue->device())) return report(error);
  if (!queue->idle()) return cudaErrorNotReady;
  host_learns(queue->clock());
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Call call(__func__);
  const auto queue = Stream::find(call, stream);
  if (const auto error = refuse_to_ask(*queue)) return report(error);
  ++machine().counters.synchronizations;
  host_learns(queue->wait(call.lock()));
  return report(call.begin(queue->device()));
}

cudaError_t cudaDeviceSynchronize() {
  Call call(__func__);
  if (const auto error = refuse_while_capturing(call.current_device())) return report(error);
  call.require_no_half_launch(call.current_device());
  ++machine().counters.synchronizations;
  host_learns(drain(call, call.current_device()));
  return report(call.begin(call.current_device()));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int flags) {
  static std::uintptr_t handles = 0x1000;
  Call call(__func__);
  if (const auto error = call.begin(call.current_device())) return report(error);
  *event = reinterpret_cast<cudaEvent_t>(++handles);
  events()[*event] = {call.current_device(), (flags & cudaEventDisableTiming) == 0};
  ++machine().counters.live_handles;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const Call call(__func__);
  const int device = find_event(call, event).device;
  events().erase(event);
  --machine().counters.live_handles;
  return report(health(device));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  Call call(__func__);
  const auto queue = Stream::find_current(call, stream);
  Event& recorded = find_event(call, event);
  call.require_current(recorded.device, "the event");
  if (const auto error = queue->begin(call)) return report(error);
  recorded.latest = std::make_shared<Mark>();
  recorded.holder = queue->holder();
  if (const auto& capture = queue->capture()) {
    *recorded.latest = {.clock = capture->streams.at(queue), .capture = capture};
    return cudaSuccess;
  }
  const auto body = [mark = recorded.latest](Stream& self, Lock& /*lock*/) {
    *mark = {true, self.clock(), std::chrono::steady_clock::now()};
  };
  queue->enqueue({.name = call.name(), .body = body, .effect = call.effect()});
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
  Call call(__func__);
  const auto queue = Stream::find(call, stream);
  if (flags != cudaEventWaitDefault) return report(cudaErrorInvalidValue);
  const Event awaited = find_recorded(call, event);
  if (const auto error = queue->begin(call)) return report(error);
  if (queue->capture() || awaited.latest->capture) {
    return report(wait_in_capture(queue, awaited.latest->capture, awaited.latest->clock));
  }
  if (!awaited.holder.expired()) queue->hold_behind(awaited.holder);
  const auto body = [awaited](Stream& self, Lock& lock) {
    wait_for(awaited, lock);
    self.clock().join(awaited.latest->clock);
    // What happens to a stream that waits for a dead device is not documented.
    if (!awaited.latest->reached) machine().crashed.insert(self.device());
  };
  queue->enqueue({.name = call.name(), .body = body, .effect = call.effect()});
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  Call call(__func__);
  const Event asked = find_recorded(call, event);
  if (const auto error = refuse_to_ask(asked)) return report(error);
  if (const auto error = call.begin(asked.device)) return report(error);
  return learn_if_reached(asked);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Call call(__func__);
  const Event awaited = find_recorded(call, event);
  if (const auto error = refuse_to_ask(awaited)) return report(error);
  if (const auto error = call.begin(awaited.device)) return report(error);
  ++machine().counters.synchronizations;
  wait_for(awaited, call.lock());
  return learn_if_reached(awaited);
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  Call call(__func__);
  const Event first = find_recorded(call, start);
  const Event last = find_recorded(call, end);
  if (!first.timed || !last.timed) call.breach("an event was made without timing");
  if (first.device != last.device) call.breach("the events belong to different devices");
  if (first.latest->capture || last.latest->capture)
    return report(refuse_to_ask(first.latest->capture ? first : last));
  if (const auto error = call.begin(first.device)) return report(error);
  if (const auto error = learn_if_reached(first)) return error;
  if (const auto error = learn_if_reached(last)) return error;
  *ms = std::chrono::duration<float, std::milli>(last.latest->time - first.latest->time).count();
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  Call call(__func__);
  const auto queue = Stream::find_current(call, stream);
  if (const auto error = queue->begin(call)) return report(error);
  if (count == 0) return cudaSuccess;
  const Range from = resolve(call, queue->device(), src, count, Use::read);
  const Range to = resolve(call, queue->device(), dst, count, Use::write);
  if (kind != cudaMemcpyDefault && kind != direction(from, to)) {
    call.breach("the pointers do not match the direction");
  }
  if (from.data() < to.data() + count && to.data() < from.data() + count) {
    call.breach("the ranges overlap");
  }
  ++machine().counters.copies;
  queue->enqueue({call.name(),
                  {from, to},
                  unlocked([=] { std::memcpy(to.data(), from.data(), count); }),
                  call.effect()});
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t count, cudaStream_t stream) {
  Call call(__func__);
  const auto queue = Stream::find_current(call, stream);
  if (const auto error = queue->begin(call)) return report(error);
  if (count == 0) return cudaSuccess;
  const Range to = resolve(call, queue->device(), pointer, count, Use::write);
  queue->enqueue(
      {call.name(), {to}, unlocked([=] { std::memset(to.data(), value, count); }), call.effect()});
  return cudaSuccess;
}
