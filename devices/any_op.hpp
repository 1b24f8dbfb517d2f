#pragma once

#include <array>
#include <cstddef>
#include <type_traits>

#include <millrace/devices/gather_op.hpp>
#include <millrace/devices/general_ops.hpp>
#include <millrace/devices/image_ops.hpp>
#include <millrace/devices/ops.hpp>
#include <millrace/devices/sequence_ops.hpp>
#include <millrace/devices/update_ops.hpp>

namespace millrace::ops {

template <class Op, class... Ops>
concept OneOf = (std::is_same_v<Op, Ops> || ...);

/// A reference to an op of any of these types. A `std::variant` of so many would be slow to compile
/// in every file that runs an op.
template <class... Ops>
class Reference {
 public:
  template <OneOf<Ops...> Op>
  Reference(const Op& op) : op_(&op), index_(index_of<Op>()) {}

  /// Calls `visitor` with the op. It must take every type, so a missing overload does not compile.
  template <class Visitor>
  void visit(const Visitor& visitor) const {
    static constexpr std::array calls{&call<Ops, Visitor>...};
    calls[index_](visitor, op_);
  }

 private:
  template <class Op>
  static consteval std::size_t index_of() {
    constexpr std::array matches{std::is_same_v<Op, Ops>...};
    std::size_t index = 0;
    while (!matches[index]) ++index;
    return index;
  }

  template <class Op, class Visitor>
  static void call(const Visitor& visitor, const void* op) {
    visitor(*static_cast<const Op*>(op));
  }

  const void* op_;
  std::size_t index_;
};

/// The one list of ops. An op that is added here fails to compile until it has its check, its cost,
/// and a kernel on each back end.
using Any = Reference<
    // ops.hpp
    Zero, Convert, Add, Linear, LinearInputGradient, LinearParameterGradient, Relu, ReluGradient,
    Dropout, CrossEntropy, MeanSquaredError, AccumulateMetrics, Custom,
    // update_ops.hpp
    SumSquares, PlanUpdate, SgdUpdate, AdamUpdate, RmspropUpdate, MuonUpdate,
    // image_ops.hpp
    NormalizeImages, Convolution, ConvolutionInputGradient, ConvolutionParameterGradient, MaxPool,
    MaxPoolGradient, AveragePool, AveragePoolGradient, FixedBatchNorm, ChannelMoments, BatchNorm,
    BatchNormGradientSums, BatchNormGradient, BlendStatistics, CountTopHits, Upsample,
    UpsampleGradient,
    // sequence_ops.hpp
    Embedding, EmbeddingGradient, LayerNorm, LayerNormGradient, LinearGelu, LinearInputGeluGradient,
    Gate, GateGradient, Rotary, Attention, AttentionGradient, CachedAttention,
    // general_ops.hpp
    Unary, UnaryGradient, Binary, Softmax, SoftmaxGradient, StridedCopy, Reduce, BatchedMatmul,
    TakeAlongAxis, ScatterAdd,
    // gather_op.hpp
    Gather>;

}  // namespace millrace::ops
