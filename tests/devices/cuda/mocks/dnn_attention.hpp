#pragma once

#include "mocks/dnn_graph.hpp"

namespace millrace::mocks::dnn {

/// A graph that cuDNN takes for attention, and replaces with one fused kernel.
struct Attention {
  enum class Pass : std::uint8_t {
    forward,
    gathering_backward,  // adds up the queries' gradient in f32 memory, in any order
    repeatable_backward,
  };

  /// Nothing unless the graph has one of the forms that cudnn-frontend spells out, with types,
  /// sizes and strides that an H100 takes. As in cuDNN, a mask or a factor may still be wrong.
  static std::optional<Attention> from(const Graph& graph);

  Pass pass;
  /// Of the queries, keys and values.
  cudnnDataType_t type;
  /// Samples, heads, queries and keys.
  Integers scores;
};

}  // namespace millrace::mocks::dnn
