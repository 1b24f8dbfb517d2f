// Stream capture and graphs in the mocks. Their rules give errors where CUDA's do.

#include <functional>
#include <thread>

#include "kernels/planted.hpp"
#include "mocks_tests/rig.hpp"

namespace millrace::testing {
namespace {

/// A stream in capture mode, which has captured the addition of one to `value`.
struct Capturing {
  explicit Capturing(cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal) {
    expect(cudaStreamBeginCapture(stream, mode) == cudaSuccess);
    increment(stream, value, value, 1);
  }

  cudaError_t end() { return cudaStreamEndCapture(stream, &graph); }

  cudaGraphExec_t executable() {
    cudaGraphExec_t made = nullptr;
    expect(end() == cudaSuccess);
    expect(cudaGraphInstantiateWithFlags(&made, graph, 0) == cudaSuccess);
    return made;
  }

  cudaStream_t other = new_stream();
  cudaStream_t stream = new_stream();
  float* value = upload(stream, Floats{0});
  float* staged = pinned(1);
  cudaEvent_t earlier = record(other, cudaEventDefault);
  cudaGraph_t graph = nullptr;
};

cudaError_t try_allocating() {
  void* memory = nullptr;
  return cudaMalloc(&memory, 4);
}

cudaError_t on_another_thread(const std::function<cudaError_t()>& call) {
  cudaError_t result = cudaSuccess;
  std::thread([&] {
    cudaSetDevice(0);
    result = call();
  }).join();
  return result;
}

cudaError_t in_mode(cudaStreamCaptureMode mode, cudaError_t (*call)()) {
  cudaThreadExchangeStreamCaptureMode(&mode);
  const cudaError_t result = call();
  cudaThreadExchangeStreamCaptureMode(&mode);
  return result;
}

/// The call fails so, the stream takes nothing more, the graph is lost, and then all is well.
void check_invalidates(cudaError_t error, const std::function<cudaError_t(Capturing&)>& call,
                       int line = __builtin_LINE()) {
  CAPTURE(line);
  check_no_breach([&] {
    Capturing rig;
    expect(call(rig) == error);
    expect(zero(rig.stream, rig.value, 1) == cudaErrorStreamCaptureInvalidated);
    expect(rig.end() == cudaErrorStreamCaptureInvalidated && rig.graph == nullptr);
    expect(download(rig.stream, rig.value, 1) == Floats{0});
  });
}

}  // namespace

TEST_CASE("captured work runs at each launch, with its old arguments and the memory of the day") {
  check_no_breach([] {
    Capturing rig;
    cudaGraphExec_t add = rig.executable();
    cudaGraphDestroy(rig.graph);
    cudaGraphUpload(add, rig.stream);
    expect(download(rig.stream, rig.value, 1) == Floats{0});
    for (int i = 0; i < 3; ++i) cudaGraphLaunch(add, rig.stream);
    expect(download(rig.stream, rig.value, 1) == Floats{3});
    expect(mocks::counters().launches == 1 && mocks::counters().graph_launches == 3);

    float* values = upload(rig.stream, Floats{0, 0});
    int count = 1;
    cudaStreamBeginCapture(rig.stream, cudaStreamCaptureModeGlobal);
    copy(rig.stream, rig.staged, values, 1);
    increment(rig.stream, values, values, count++);
    cudaGraphExec_t load = rig.executable();
    *rig.staged = 7;
    cudaGraphLaunch(load, rig.stream);
    expect(count == 2 && download(rig.stream, values, 2) == Floats{8, 0});
  });
}

TEST_CASE("a call that a graph cannot hold invalidates the capture") {
  constexpr cudaError_t unsupported = cudaErrorStreamCaptureUnsupported;
  check_invalidates(unsupported, [](Capturing&) { return try_allocating(); });
  check_invalidates(unsupported, [](Capturing& rig) { return cudaFreeHost(rig.staged); });
  check_invalidates(unsupported, [](Capturing& rig) { return cudaEventQuery(rig.earlier); });
  check_invalidates(unsupported, [](Capturing& rig) { return cudaStreamQuery(rig.other); });
  check_invalidates(unsupported, [](Capturing& rig) {
    return on_another_thread([&] { return cudaStreamSynchronize(rig.stream); });
  });
  check_invalidates(unsupported,
                    [](Capturing&) { return on_another_thread(cudaDeviceSynchronize); });
  check_invalidates(cudaErrorStreamCaptureWrongThread,
                    [](Capturing& rig) { return on_another_thread([&] { return rig.end(); }); });
  check_no_breach([] {
    Capturing rig;
    expect(cudaStreamBeginCapture(rig.stream, cudaStreamCaptureModeGlobal) ==
           cudaErrorIllegalState);
    cudaGraphExec_t add = rig.executable();
    expect(rig.end() == cudaErrorIllegalState);
    cudaStreamBeginCapture(rig.stream, cudaStreamCaptureModeGlobal);
    expect(cudaGraphLaunch(add, rig.stream) == cudaErrorStreamCaptureUnsupported);
  });
}

TEST_CASE("the modes of the capture and of the thread say who may make an unsafe call") {
  check_no_breach([] {
    Capturing local;
    expect(on_another_thread(try_allocating) == cudaSuccess);
    expect(in_mode(cudaStreamCaptureModeRelaxed, try_allocating) == cudaSuccess);
    expect(local.end() == cudaSuccess);

    Capturing relaxed(cudaStreamCaptureModeRelaxed);
    expect(try_allocating() == cudaSuccess);
    expect(on_another_thread([&] { return relaxed.end(); }) == cudaSuccess);

    Capturing global(cudaStreamCaptureModeGlobal);
    const auto apart = [] { return in_mode(cudaStreamCaptureModeThreadLocal, try_allocating); };
    expect(on_another_thread(apart) == cudaSuccess);
    expect(on_another_thread([&] { return cudaEventQuery(global.earlier); }) ==
           cudaErrorStreamCaptureUnsupported);
    expect(global.end() == cudaErrorStreamCaptureInvalidated);
  });
}

TEST_CASE("no event crosses a capture's edge") {
  check_invalidates(cudaErrorCapturedEvent,
                    [](Capturing& rig) { return cudaEventSynchronize(record(rig.stream)); });
  check_invalidates(cudaErrorCapturedEvent, [](Capturing& rig) {
    float time = 0;
    return cudaEventElapsedTime(&time, rig.earlier, record(rig.stream, cudaEventDefault));
  });
  check_invalidates(cudaErrorStreamCaptureIsolation,
                    [](Capturing& rig) { return cudaStreamWaitEvent(rig.stream, rig.earlier, 0); });
  check_invalidates(cudaErrorStreamCaptureMerge, [](Capturing& rig) {
    cudaStreamBeginCapture(rig.other, cudaStreamCaptureModeRelaxed);
    return cudaStreamWaitEvent(rig.other, record(rig.stream), 0);
  });
  check_no_breach([] {
    Capturing rig;
    cudaEvent_t inside = record(rig.stream);
    rig.end();
    expect(cudaEventQuery(inside) == cudaErrorCapturedEvent);
    expect(cudaStreamWaitEvent(rig.other, inside, 0) == cudaErrorCapturedEvent);
  });
}

TEST_CASE("a stream that waits for a captured event joins the capture, and must be joined back") {
  const auto fork = [](Capturing& rig) {
    cudaStreamWaitEvent(rig.other, record(rig.stream), 0);
    increment(rig.other, rig.value, rig.value, 1);
  };
  check_no_breach([&] {
    Capturing rig;
    fork(rig);
    cudaStreamWaitEvent(rig.stream, record(rig.other), 0);
    cudaGraphLaunch(rig.executable(), rig.stream);
    expect(download(rig.stream, rig.value, 1) == Floats{2});
    fork(rig = Capturing());
    expect(rig.end() == cudaErrorStreamCaptureUnjoined);
  });
  check_invalidates(cudaErrorStreamCaptureUnmatched, [&](Capturing& rig) {
    fork(rig);
    return cudaStreamEndCapture(rig.other, &rig.graph);
  });
}

TEST_CASE("a graph is launched whole, on its own device, and in order with other streams") {
  const auto breaks = [](const char* words, void (*body)(Capturing&, cudaGraphExec_t)) {
    check_breach(words, [body] {
      Capturing rig;
      body(rig, rig.executable());
      cudaDeviceSynchronize();
    });
  };
  breaks("the graph belongs to device 0",
         [](Capturing&, cudaGraphExec_t add) { cudaGraphLaunch(add, new_stream(1)); });
  breaks("names memory that was freed", [](Capturing& rig, cudaGraphExec_t add) {
    cudaFree(rig.value);
    cudaGraphLaunch(add, rig.stream);
  });
  breaks("the graph was destroyed", [](Capturing& rig, cudaGraphExec_t add) {
    cudaGraphExecDestroy(add);
    cudaGraphLaunch(add, rig.stream);
  });
  breaks("two streams", [](Capturing& rig, cudaGraphExec_t add) {
    for (cudaStream_t stream : {rig.stream, rig.other}) cudaGraphLaunch(add, stream);
  });
  check_breach("is being captured", [] { cudaStreamDestroy(Capturing().stream); });
  skip_unless_traced();
  breaks("without an event", [](Capturing& rig, cudaGraphExec_t add) {
    cudaGraphLaunch(add, rig.stream);
    zero(rig.other, rig.value, 1);
  });
}

}  // namespace millrace::testing
