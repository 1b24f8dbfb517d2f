#pragma once

#include <cstdint>

#include <millrace/devices/image_ops.hpp>

namespace millrace::backend {

/// One axis of `ops::Upsample` or of its gradient, on every back end: each place of the result is a
/// weighted sum over a span of the source.
class InterpolatedAxis {
 public:
  struct Span {
    int first, end;
  };

  /// `inputs` and `outputs` are the forward op's extents.
  InterpolatedAxis(std::int64_t inputs, std::int64_t outputs, ops::UpsampleMode mode,
                   bool is_gradient)
      : inputs_(static_cast<int>(inputs)),
        outputs_(static_cast<int>(outputs)),
        scale_(static_cast<float>(inputs) / static_cast<float>(outputs)),
        is_linear_(mode == ops::UpsampleMode::bilinear),
        is_gradient_(is_gradient) {}

  constexpr int sources() const { return is_gradient_ ? outputs_ : inputs_; }
  constexpr int results() const { return is_gradient_ ? inputs_ : outputs_; }

  constexpr Span sources_of(int result) const {
    if (!is_gradient_) return {taps_of(result).first, taps_of(result).last + 1};
    // No output before this one reaches the input.
    auto first = static_cast<int>(((result - std::int64_t{1}) * outputs_ / inputs_) - 1);
    if (first < 0) first = 0;
    while (first < outputs_ && taps_of(first).last < result) ++first;
    int end = first;
    while (end < outputs_ && taps_of(end).first <= result) ++end;
    return {first, end};
  }

  constexpr float weight(int result, int source) const {
    const Taps taps = taps_of(is_gradient_ ? source : result);
    if (taps.first == taps.last) return 1;
    return (is_gradient_ ? result : source) == taps.last ? taps.last_weight : 1 - taps.last_weight;
  }

 private:
  struct Taps {
    int first, last;
    float last_weight;
  };

  /// In f32, as PyTorch has it, which decides the nearest input where two are nearly as near.
  constexpr Taps taps_of(int output) const {
    const auto at = static_cast<float>(output);
    const float place = is_linear_ ? (scale_ * (at + 0.5F)) - 0.5F : scale_ * at;
    if (place <= 0) return {0, 0, 0};
    const auto first = static_cast<int>(place);
    if (first >= inputs_ - 1) return {inputs_ - 1, inputs_ - 1, 0};
    return {first, first + (is_linear_ ? 1 : 0), place - static_cast<float>(first)};
  }

  int inputs_, outputs_;
  float scale_;
  bool is_linear_, is_gradient_;
};

/// Both axes, and the tensors.
struct InterpolationJob {
  explicit InterpolationJob(const ops::Upsample& op)
      : InterpolationJob(op.input, op.output, op.mode, false) {}
  explicit InterpolationJob(const ops::UpsampleGradient& op)
      : InterpolationJob(op.input_gradient, op.output_gradient, op.mode, true) {}

  TensorView source, result;
  InterpolatedAxis down, across;

 private:
  InterpolationJob(const TensorView& input, const TensorView& output, ops::UpsampleMode mode,
                   bool is_gradient)
      : source(is_gradient ? output : input),
        result(is_gradient ? input : output),
        down(input.shape[1], output.shape[1], mode, is_gradient),
        across(input.shape[2], output.shape[2], mode, is_gradient) {}
};

}  // namespace millrace::backend
