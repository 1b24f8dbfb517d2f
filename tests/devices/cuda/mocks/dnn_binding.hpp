#pragma once

#include "mocks/dnn_graph.hpp"
#include "mocks/memory.hpp"

namespace millrace::mocks::dnn {

/// The memory that a variant pack gives to a plan.
struct Binding {
  /// A breach unless the pack has suitable memory for exactly the plan's tensors and workspace.
  Binding(const Call& call, const Descriptor& plan, const Descriptor& pack);

  /// Spoils the workspace, and computes.
  void run(const Arithmetic& arithmetic);

  std::shared_ptr<const Graph> graph;
  std::map<std::int64_t, std::byte*> data;
  /// By-value tensors, copied during the call.
  std::map<std::int64_t, std::vector<std::byte>> scalars;
  Range workspace;
  /// All device memory, the workspace included.
  std::vector<Range> ranges;
};

}  // namespace millrace::mocks::dnn
