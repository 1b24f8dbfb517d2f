// A profiler, which NVTX loads as it would load Nsight Systems.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include "mocks/stream.hpp"

using namespace millrace::mocks;

namespace {

std::map<nvtxRangeId_t, std::string>& open_ranges() {
  static auto* const all = new std::map<nvtxRangeId_t, std::string>;
  return *all;
}

void log_for_profiler(const char* what, const std::string& name) {
  machine().profiler_log.push_back(what + (" " + name));
}

nvtxRangeId_t start_range(const char* name) {
  static nvtxRangeId_t ranges = 0;
  const Call call("nvtxRangeStartA");
  open_ranges()[++ranges] = name;
  log_for_profiler("start", name);
  return ranges;
}

void end_range(nvtxRangeId_t range) {
  const Call call("nvtxRangeEnd");
  const auto ended = open_ranges().extract(range);
  if (!ended) call.breach("the range has ended, or never started");
  log_for_profiler("end", ended.mapped());
}

void note_thread(std::uint32_t /*thread*/, const char* name) {
  const Call call("nvtxNameOsThreadA");
  log_for_profiler("thread", name);
}

void note_stream(cudaStream_t stream, const char* name) {
  const Call call("nvtxNameCudaStreamA");
  Stream::find(call, stream);
  log_for_profiler("stream", name);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks it up by this name.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t tables) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(tables(NVTX_ETID_CALLBACKS));
  const auto attach = [&](NvtxCallbackModule module, unsigned id, auto* function) {
    NvtxFunctionTable table = nullptr;
    unsigned size = 0;
    callbacks->GetModuleFunctionTable(module, &table, &size);
    *table[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  };
  attach(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeStartA, start_range);
  attach(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeEnd, end_range);
  attach(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_NameOsThreadA, note_thread);
  attach(NVTX_CB_MODULE_CUDART, NVTX_CBID_CUDART_NameCudaStreamA, note_stream);
  return 1;
}
