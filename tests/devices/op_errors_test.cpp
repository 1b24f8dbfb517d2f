#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/base/error.hpp>

#include "devices/support/rig.hpp"

namespace millrace::testing {
namespace {

using enum DType;

/// Views of one buffer, for ops that must be refused before they run.
class Refusals {
 protected:
  TensorView view(const Shape& shape, DType type = f32) const {
    return {memory_.data, shape, type};
  }
  TensorView state() const { return view({sizeof(ops::UpdateState)}, u8); }
  Stream& stream() const { return rig_.device().compute_stream(); }

  template <class Op>
  void refused(const Op& op, const std::string& start) {
    CHECK_THROWS_WITH(rig_.run(op), Catch::Matchers::StartsWith(start));
    CHECK_THROWS_AS(rig_.run(op), Error);
    CHECK_NOTHROW(stream().synchronize());
  }

 private:
  Rig rig_;
  TensorView memory_ = rig_.blank({1024}, u8);
};

}  // namespace

TEST_CASE_METHOD(Refusals, "Gather refuses tensors that do not fit", "[errors]") {
  const TensorView picks = view({2, ops::Pick::words}, i64);
  const TensorView images = view({5, 2, 2, 3}, u8);
  const TensorView labels = view({5}, i32);
  const TensorView inputs = view({2, 12}, u8);
  const TensorView targets = view({2}, i32);
  const TensorView keys = view({2}, i64);
  refused(ops::Gather{keys, images, labels, inputs, targets, keys}, "Gather: picks");
  refused(ops::Gather{picks, inputs, labels, inputs, targets, keys}, "Gather: all_inputs");
  refused(ops::Gather{picks, images, view({}, i32), inputs, targets, keys}, "Gather: all_targets");
  refused(ops::Gather{picks, images, targets, inputs, targets, keys}, "Gather: all_targets");
  refused(ops::Gather{picks, images, labels, images, targets, keys}, "Gather: inputs");
  refused(ops::Gather{picks, images, labels, inputs, labels, keys}, "Gather: targets");
  refused(ops::Gather{picks, images, labels, inputs, targets, picks}, "Gather: keys");
}

TEST_CASE_METHOD(Refusals, "elementwise ops refuse tensors that do not fit", "[errors]") {
  const TensorView x = view({2, 3});
  refused(ops::Zero{}, "Zero: output must be a tensor with elements, but is none");
  refused(ops::Relu{view({0, 3}), view({0, 3})}, "Relu: input must be a tensor with elements");
  refused(ops::Relu{view({2}, f64), view({2}, f64)}, "Relu: input must be f32, bf16 or f16");
  refused(ops::Convert{view({6}, i64), x}, "Convert: input must be u8, i32, f32, bf16 or f16");
  refused(ops::Convert{x, view({6}, u8)}, "Convert: output must be f32, bf16 or f16");
  refused(ops::Convert{x, view({5})}, "Convert: output must be f32 with 6 elements");
  refused(ops::Add{x, view({3, 2}), x},
          "Add: right must be f32[2, 3] to fit left f32[2, 3], but is f32[3, 2]");
  refused(ops::Add{x, x, view({2, 3}, f16)}, "Add: output");
  refused(ops::ReluGradient{x, x, {}}, "ReluGradient: input_gradient");
  refused(ops::Dropout{x, x, view({3}, i64)}, "Dropout: keys must be i64[2]");
  refused(ops::Dropout{view({}), view({}), view({1}, i64)}, "Dropout: input must be a batch");
  for (const double probability : {-0.1, 1.0, not_a_number}) {
    refused(ops::Dropout{x, x, view({2}, i64), 0, static_cast<float>(probability)},
            "Dropout: probability must be in [0, 1)");
  }
  refused(ops::Custom{.name = "blur"}, "blur");
}

TEST_CASE_METHOD(Refusals, "products refuse tensors that do not fit", "[errors]") {
  const TensorView x = view({2, 3});
  const TensorView w = view({4, 3});
  const TensorView y = view({2, 4});
  refused(ops::Linear{x, view({4, 5}), {}, y},
          "Linear: weight must be f32[4, 3] to fit input f32[2, 3], but is f32[4, 5]");
  refused(ops::Linear{view({6}), w, {}, y}, "Linear: input must be a matrix, but is f32[6]");
  refused(ops::Linear{x, w, view({4}, bf16), y}, "Linear: bias must be f32[4]");
  refused(ops::Linear{x, w, {}, x}, "Linear: output must be f32[2, 4]");
  refused(ops::LinearInputGradient{x, w, x}, "LinearInputGradient: weight must be f32[3, 3]");
  refused(ops::LinearInputGradient{y, w, y}, "LinearInputGradient: input_gradient");
  refused(ops::LinearParameterGradient{y, w, w}, "LinearParameterGradient: input");
  refused(ops::LinearParameterGradient{y, x, view({4, 3}, f16)},
          "LinearParameterGradient: weight_gradient must be f32[4, 3]");
  refused(ops::LinearParameterGradient{y, x, w, view({3})},
          "LinearParameterGradient: bias_gradient");
}

TEST_CASE_METHOD(Refusals, "losses refuse tensors that do not fit", "[errors]") {
  const TensorView x = view({2, 3});
  const TensorView labels = view({2}, i32);
  const TensorView losses = view({2});
  refused(ops::CrossEntropy{x, view({2}, i64), losses, labels}, "CrossEntropy: targets");
  refused(ops::CrossEntropy{x, labels, view({3}), labels}, "CrossEntropy: losses");
  refused(ops::CrossEntropy{x, labels, losses, {}}, "CrossEntropy: predictions");
  refused(ops::CrossEntropy{x, labels, losses, labels, {losses}}, "CrossEntropy: gradient.output");
  refused(ops::CrossEntropy{x, labels, losses, labels, {}, 1.5F}, "CrossEntropy: smoothing");
  refused(ops::MeanSquaredError{x, losses, losses}, "MeanSquaredError: targets must be f32[2, 3]");
  refused(ops::MeanSquaredError{x, x, losses, {x, 1, losses}},
          "MeanSquaredError: gradient.loss_scale");
  refused(ops::AccumulateMetrics{losses, labels, {}, view({3})}, "AccumulateMetrics: targets");
  refused(ops::AccumulateMetrics{losses, labels, labels, view({4})}, "AccumulateMetrics: totals");
  refused(ops::AccumulateMetrics{losses, labels, labels, view({3}, i32)},
          "AccumulateMetrics: totals");
}

TEST_CASE_METHOD(Refusals, "updates refuse tensors that do not fit", "[errors]") {
  const TensorView w = view({6});
  const ops::UpdateTarget target{state(), w, w};
  const TensorView shifted = view({128}, u8).slice(4, state().shape);
  refused(ops::SumSquares{w, view({1})}, "SumSquares: sum must be f64[1]");
  refused(ops::SumSquares{view({6}, f16), view({1}, f64)}, "SumSquares: values");
  refused(ops::PlanUpdate{w, view({3})}, "PlanUpdate: state must be u8");
  refused(ops::PlanUpdate{shifted, view({3})}, "PlanUpdate: state must be aligned");
  refused(ops::PlanUpdate{state(), view({3}, f64)}, "PlanUpdate: totals");
  refused(ops::SgdUpdate{target, {}, 0.9F}, "SgdUpdate: velocity");
  refused(ops::SgdUpdate{{state(), w, view({5})}}, "SgdUpdate: gradients");
  refused(ops::SgdUpdate{{state(), w, w, w}}, "SgdUpdate: rounded must be bf16 or f16");
  refused(ops::AdamUpdate{target, w, view({7})}, "AdamUpdate: mean_square");
  refused(ops::RmspropUpdate{target, {}}, "RmspropUpdate: mean_square");
}

TEST_CASE_METHOD(Refusals, "copies and collectives refuse tensors that do not fit", "[errors]") {
  CHECK_THROWS_WITH(stream().copy(view({2}), view({3})), "copy: f32[2] does not fit f32[3]");
  CHECK_THROWS_WITH(stream().all_reduce(view({2}, f16)), Catch::Matchers::StartsWith("all_reduce"));
}

TEST_CASE_METHOD(Refusals, "image ops refuse tensors that do not fit", "[errors]") {
  const TensorView x = view({1, 4, 4, 3});
  const TensorView none = view({0, 4, 4, 3});
  const TensorView weight = view({3, 3, 3, 3});
  const TensorView channel = view({3});
  const ops::Window same{3, 3, 1, 1};
  refused(ops::Convolution{none, weight, {}, none, same},
          "Convolution: input must be a tensor with elements");
  refused(ops::Convolution{x, weight, {}, x, {3, 3}},
          "Convolution: output must be f32[1, 2, 2, 3]");
  refused(ops::Convolution{x, weight, {}, x, {5, 5}},
          "a window of 5x5 with stride 1 and padding 0");
  refused(ops::Convolution{view({2, 4, 4, 3}).slice(1, x.shape), weight, {}, x, same},
          "Convolution: input must be aligned to 16 bytes");
  refused(ops::ConvolutionInputGradient{x, view({3, 3, 3, 2}), x, same},
          "ConvolutionInputGradient: weight must be f32[3, 3, 3, 3]");
  refused(ops::ConvolutionParameterGradient{x, x, view(weight.shape, f16), {}, same},
          "ConvolutionParameterGradient: weight_gradient must be");
  refused(ops::MaxPool{x, view({1, 6, 6, 3}), {}, {3, 3, 1, 2}}, "MaxPool: the padding");
  refused(ops::MaxPoolGradient{x, {}, x, same}, "MaxPoolGradient: winners must be");
  refused(ops::ChannelMoments{none, view({7}, f64)},
          "ChannelMoments: input must be a tensor with elements");
  refused(ops::BatchNorm{{x, channel, channel, {}, x, ops::Activation::relu}, {channel, channel}},
          "BatchNorm: memo.mask must be given");
  refused(ops::FixedBatchNorm{{x, view({4}), channel, {}, x}, channel, channel},
          "FixedBatchNorm: scale must be f32[3]");
  refused(ops::NormalizeImages{.input = view(x.shape, u8), .output = x, .erasing = {0.5F}},
          "NormalizeImages: keys must be i64[1]");
  refused(ops::CountTopHits{view({2, 3}), view({2}, i32), view({1}, f64), 0}, "CountTopHits: k");
}

TEST_CASE_METHOD(Refusals, "sequence ops refuse tensors that do not fit", "[errors][sequences]") {
  const TensorView ids = view({2, 3}, i32);
  const TensorView embedded = view({2, 3, 4});
  const TensorView x = view({6, 4});
  refused(ops::Embedding{view({2, 3}, i64), x, {}, embedded}, "Embedding: ids must be i32[2, 3]");
  refused(ops::Embedding{ids, view({6, 5}), {}, embedded}, "Embedding: table must be f32[6, 4]");
  refused(ops::Embedding{ids, x, x, embedded, 4},
          "Embedding: 3 tokens from position 4 on do not fit a context of 6");
  refused(ops::Embedding{ids, x, x, embedded, -1}, "Embedding: 3 tokens from position -1");
  refused(ops::EmbeddingGradient{ids, embedded, view({6, 4}, f16)},
          "EmbeddingGradient: table_gradient must be f32[6, 4]");
  refused(ops::EmbeddingGradient{ids, embedded, x, view({2, 4})}, "EmbeddingGradient: 3 tokens");

  const TensorView row = view({4});
  refused(ops::LayerNorm{x, x, {}, row, row, x}, "LayerNorm: sum must be f32[6, 4]");
  refused(ops::LayerNorm{x, {}, {}, row, row, x, view({6})}, "LayerNorm: inverse_deviation");
  refused(ops::LayerNorm{x, {}, {}, row, row, x, {}, {}, 0}, "LayerNorm: epsilon");
  refused(ops::LayerNorm{x.slice(1, {1, 4})}, "LayerNorm: input must be aligned to 16 bytes");
  const ops::FusedDropout by_four{view({4}, i64), 0, 0.5F};
  refused(ops::LayerNorm{x, {}, {}, row, row, x, {}, {}, 1, by_four}, "LayerNorm: residual");
  refused(ops::LayerNorm{x, x, x, row, row, x, {}, {}, 1, by_four}, "LayerNorm: dropout.keys");
  refused(ops::LayerNormGradient{x, x, row, view({6}), view({6}), {}, x, {}, {}, false, {}, x},
          "LayerNormGradient: residual_gradient must be none without dropout");
  refused(ops::LayerNormGradient{x, x, row, row}, "LayerNormGradient: mean must be f32[6]");
  refused(ops::LinearGelu{x, x, {}, view({6, 6}), x}, "LinearGelu: before_gelu must be f32[6, 6]");
  refused(ops::LinearInputGeluGradient{x, view({4, 4}), x}, "LinearInputGeluGradient: before_gelu");
  refused(ops::LayerNorm{x, {}, {}, row, row, x, {}, {}, 1, {}, ops::Norm::rms},
          "LayerNorm: bias must be none in an RMS norm");
  refused(ops::Gate{view({6, 5}), x}, "Gate: input must be [rows, 2 * width]");
  refused(ops::Gate{x, x}, "Gate: output must be f32[6, 2]");
  refused(ops::GateGradient{{view({6, 8}), x}, x, x},
          "GateGradient: input_gradient must be f32[6, 8]");

  const TensorView packed = view({1, 2, 6, 4});
  refused(ops::Rotary{view({1, 2, 6, 3})}, "Rotary: input must be of an even head size up to 512");
  refused(ops::Rotary{packed, packed, 7}, "Rotary: turned");
  refused(ops::Rotary{packed, packed, 4, 0}, "Rotary: the base");
  refused(ops::Rotary{packed, packed, 4, 10, {8, 4, 4, 64}}, "Rotary: Llama 3's scaling");
  refused(ops::Rotary{packed, packed, 4, 10, {}, -1}, "Rotary: 2 tokens from position -1");
  const TensorView merged = view({1, 2, 2, 4});
  refused(ops::Attention{view({1, 2, 8, 4}), merged},
          "Attention: projections must be [samples, length, heads + 2 * key_heads, head_size]");
  refused(ops::Attention{packed, view({1, 3, 2, 4})}, "Attention: output must be f32[1, 2, 2, 4]");
  refused(ops::Attention{packed, merged, {}, {{}, 0, 0.5F}}, "Attention: dropout.keys must be i64");
  refused(ops::Attention{packed, merged, {}, {{}, 0, 1}}, "Attention: probability must be in");
  refused(ops::AttentionGradient{{packed, merged}, merged, packed}, "AttentionGradient: log_sums");
  refused(ops::CachedAttention{view({2, 6, 4}), view({2, 2, 5, 4}), view({2, 2, 4}), 4},
          "CachedAttention: 2 tokens from position 4 on do not fit a context of 5");
  refused(ops::CrossEntropy{x, view({6}, i32), view({6}), view({6}, i32), {}, 0, 5},
          "CrossEntropy: classes must be in [0, 4], but is 5");
}

}  // namespace millrace::testing
