// Puts the shim's kernels on the mocks' streams.

#include <cstring>

#include "mocks/stream.hpp"
#include "mocks/trace.hpp"
#include "shim/grid.hpp"

namespace millrace::shim {
namespace {

using namespace mocks;

/// Checks the pointers among the arguments, and points them at the bytes that they stand for.
/// Within a struct, a pointer is known by its value.
std::vector<Range> translate(const Call& call, int device, const Launch& launch) {
  std::vector<Range> ranges;
  for (const Argument& argument : launch.arguments) {
    for (std::size_t at = 0; at + sizeof(void*) <= argument.bytes; at += sizeof(void*)) {
      std::byte* word = static_cast<std::byte*>(argument.value) + at;
      void* pointer = nullptr;
      std::memcpy(static_cast<void*>(&pointer), word, sizeof(pointer));
      if (pointer == nullptr || !(argument.is_pointer || is_allocated(pointer))) continue;
      ranges.push_back(resolve_rest(call, device, pointer));
      pointer = ranges.back().data();
      std::memcpy(word, static_cast<const void*>(&pointer), sizeof(pointer));
    }
  }
  return ranges;
}

}  // namespace

cudaError_t submit(Launch launch, cudaStream_t stream) {
  check_limits(launch);
  Call call(launch.name);
  const auto queue = Stream::find_current(call, stream);
  const auto error = queue->begin(call, "cudaLaunchKernel", cudaErrorLaunchOutOfResources);
  if (error != cudaSuccess) return report(error);
  ++machine().counters.launches;

  const std::vector<Range> ranges = translate(call, queue->device(), launch);
  const std::int64_t blocks = std::int64_t{launch.grid.x} * launch.grid.y * launch.grid.z;
  auto body = [launch = std::make_shared<Launch>(std::move(launch)), ranges](Stream& self,
                                                                             Lock& lock) {
    // A result that depends on the order of blocks will not repeat.
    const auto order =
        self.random().next() % 2 == 0 ? BlockOrder::ascending : BlockOrder::descending;
    lock.unlock();
    const auto used = trace(launch->name, ranges, [&] { run_grid(*launch, order); });
    lock.lock();
    Usage& usage = machine().usage[launch->name];
    for (const Range& range : used) {
      self.note(launch->name, range);
      usage.bytes += static_cast<std::int64_t>(range.size);
    }
  };
  queue->enqueue({call.name(), ranges, std::move(body), call.effect(), true, blocks});
  return cudaSuccess;
}

cudaError_t look_up() {
  Call call("cudaFuncGetAttributes");
  return report(call.begin(call.current_device(), cudaErrorNoKernelImageForDevice));
}

}  // namespace millrace::shim
