#include <millrace/devices/cpu/loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/devices/cpu/row_loops.cpp"
#include <hwy/foreach_target.h>
// These follow foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/highway.h>

#include <millrace/devices/cpu/exponential-inl.hpp>
#include <millrace/devices/cpu/vectors-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {
namespace {

loops::Softmax softmax_run(const float* logits, std::int64_t count, float* exponentials) {
  const float largest = largest_of(logits, count);
  std::int64_t best = count;
  RowSum exponential_sum;
  RowSum shifted_sum;
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    const Vector values = piece.load(logits);
    if (best == count) {
      const std::int64_t lane = hn::FindFirstTrue(floats, hn::Eq(values, splat(largest)));
      if (lane >= 0) best = piece.index + lane;
    }
    const Vector shifted = hn::Sub(values, splat(largest));
    const Vector powers = exponential(shifted);
    piece.store(powers, exponentials);
    exponential_sum.add(piece, piece.or_else(powers, 0));
    shifted_sum.add(piece, piece.or_else(shifted, 0));
  });
  return {static_cast<std::int32_t>(best < count ? best : 0), largest, exponential_sum.total(),
          shifted_sum.total()};
}

void softmax_input_gradient_run(const float* output, const float* gradient, std::int64_t count,
                                float* result) {
  RowSum sum;
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    sum.add_product(piece, piece.load(output), piece.load(gradient));
  });
  const Vector mean = splat(sum.total());
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    piece.store(hn::Mul(piece.load(output), hn::Sub(piece.load(gradient), mean)), result);
  });
}

float total_run(const float* values, std::int64_t count) {
  RowSum sum;
  for_pieces(count, [&](auto piece) MILLRACE_INLINED { sum.add(piece, piece.load(values)); });
  return sum.total();
}

float squared_error_run(const float* outputs, const float* targets, std::int64_t count, float scale,
                        float* gradient) {
  RowSum sum;
  for_pieces(count, [&](auto piece) HWY_ATTR {
    const Vector error = hn::Sub(piece.load(outputs), piece.load(targets));
    sum.add_product(piece, error, error);
    piece.store(hn::Mul(error, splat(scale)), gradient);
  });
  return sum.total();
}

}  // namespace
}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::cpu {

HWY_EXPORT(softmax_run);
HWY_EXPORT(softmax_input_gradient_run);
HWY_EXPORT(total_run);
HWY_EXPORT(squared_error_run);

loops::Softmax loops::softmax(const float* logits, std::int64_t count, float* exponentials) {
  return HWY_DYNAMIC_DISPATCH(softmax_run)(logits, count, exponentials);
}

void loops::softmax_input_gradient(const float* output, const float* gradient, std::int64_t count,
                                   float* result) {
  HWY_DYNAMIC_DISPATCH(softmax_input_gradient_run)(output, gradient, count, result);
}

float loops::total(const float* values, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(total_run)(values, count);
}

float loops::squared_error(const float* outputs, const float* targets, std::int64_t count,
                           float scale, float* gradient) {
  return HWY_DYNAMIC_DISPATCH(squared_error_run)(outputs, targets, count, scale, gradient);
}

}  // namespace millrace::cpu
#endif
