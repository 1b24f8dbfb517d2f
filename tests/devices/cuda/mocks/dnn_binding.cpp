#include "mocks/dnn_binding.hpp"

#include <algorithm>

#include "mocks/overlap.hpp"

namespace millrace::mocks::dnn {
namespace {

constexpr std::int64_t workspace_alignment = 128;

void require_aligned(const Call& call, const void* pointer, std::int64_t alignment) {
  if (reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0) return;
  call.breach("a pointer lacks the " + std::to_string(alignment) +
              "-byte alignment that the plan assumes");
}

Range on_device(const Call& call, const void* pointer, std::size_t size, Use use) {
  Range range = resolve(call, call.current_device(), pointer, size, use);
  if (range.allocation->device == pinned) call.breach("an operand is in host memory");
  return range;
}

}  // namespace

Binding::Binding(const Call& call, const Descriptor& plan, const Descriptor& pack)
    : graph(plan.graph) {
  const auto ids = pack.list<std::int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.list<const std::byte*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::size_t used = 0;
  std::vector<Range> old_contents;
  for (const auto& [id, tensor] : graph->tensors) {
    if (tensor.is_virtual) continue;
    const auto found = std::ranges::find(ids, id);
    const std::byte* pointer = found == ids.end() ? nullptr : pointers[found - ids.begin()];
    if (pointer == nullptr) call.breach("the variant pack lacks tensor " + std::to_string(id));
    ++used;
    if (tensor.by_value) {
      // Reading device memory here is reported as a host access.
      scalars[id].assign(pointer, pointer + ((tensor.bits() + 7) / 8));
      continue;
    }
    require_aligned(call, pointer, tensor.alignment);
    const Use use = graph->writes(id) ? Use::write : Use::read;
    const std::size_t first = ranges.size();
    for (const auto& [offset, size] : tensor.spans()) {
      require_room(call, pointer, offset + size);
      ranges.push_back(on_device(call, pointer + offset, size, use));
      if (graph->adds_to(id)) old_contents.emplace_back(ranges.back()).use = Use::read;
    }
    data[id] = ranges[first].data();
  }
  if (used < ids.size()) call.breach("the variant pack has a virtual or unknown tensor");

  if (const auto size = plan.value<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)) {
    const auto* pointer = pack.value<const void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    if (pointer == nullptr) call.breach("the plan needs a workspace");
    require_aligned(call, pointer, workspace_alignment);
    workspace = ranges.emplace_back(on_device(call, pointer, size, Use::write));
  }
  require_apart(call, ranges);
  ranges.insert(ranges.end(), old_contents.begin(), old_contents.end());
}

void Binding::run(const Arithmetic& arithmetic) {
  std::fill_n(workspace.data(), workspace.size, std::byte{0xff});
  for (auto& [id, bytes] : scalars) data[id] = bytes.data();
  graph->run(data, arithmetic);
}

}  // namespace millrace::mocks::dnn
