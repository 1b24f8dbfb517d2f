#include <millrace/devices/cpu/general/loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/devices/cpu/general/loops.cpp"
#include <hwy/foreach_target.h>
// These follow foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/highway.h>

#include <millrace/devices/cpu/exponential-inl.hpp>
#include <millrace/devices/cpu/vectors-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector sigmoid_of(Vector x) {
  const Vector small = exponential(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(1)), hn::Add(splat(1), small));
}

HWY_INLINE Vector tanh_of(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector small = exponential(hn::Mul(size, splat(-2)));
  const Vector quotient = hn::Div(hn::Sub(splat(1), small), hn::Add(splat(1), small));
  // Near 0 that difference cancels, and Taylor's series takes over.
  const Vector square = hn::Mul(x, x);
  Vector series = splat(62.0F / 2835);
  HWY_UNROLL(4)
  for (const float factor : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) {
    series = hn::MulAdd(series, square, splat(factor));
  }
  return hn::IfThenElse(hn::Lt(size, splat(0.25F)), hn::Mul(series, x), hn::CopySign(quotient, x));
}

void product_run(const float* left, const float* right, std::int64_t count, float* output) {
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    piece.store(hn::Mul(piece.load(left), piece.load(right)), output);
  });
}

void activate_run(bool is_tanh, const float* input, std::int64_t count, float* output) {
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    const Vector x = piece.load(input);
    piece.store(is_tanh ? tanh_of(x) : sigmoid_of(x), output);
  });
}

// The slopes are (1 - y) y and (1 - y) (1 + y).
void activate_gradient_run(bool is_tanh, const float* output, const float* gradient,
                           std::int64_t count, float* result) {
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    const Vector y = piece.load(output);
    const Vector slope = hn::Mul(hn::Sub(splat(1), y), hn::Add(y, splat(is_tanh ? 1 : 0)));
    piece.store(hn::Mul(slope, piece.load(gradient)), result);
  });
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

}  // namespace
}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::cpu {

HWY_EXPORT(product_run);
HWY_EXPORT(activate_run);
HWY_EXPORT(activate_gradient_run);
HWY_EXPORT(softmax_input_gradient_run);
HWY_EXPORT(total_run);

void loops::product(const float* left, const float* right, std::int64_t count, float* output) {
  HWY_DYNAMIC_DISPATCH(product_run)(left, right, count, output);
}

void loops::activate(ops::SmoothActivation function, const float* input, std::int64_t count,
                     float* output) {
  HWY_DYNAMIC_DISPATCH(activate_run)(function == ops::SmoothActivation::tanh, input, count, output);
}

void loops::activate_gradient(ops::SmoothActivation function, const float* output,
                              const float* gradient, std::int64_t count, float* result) {
  const bool is_tanh = function == ops::SmoothActivation::tanh;
  HWY_DYNAMIC_DISPATCH(activate_gradient_run)(is_tanh, output, gradient, count, result);
}

void loops::softmax_input_gradient(const float* output, const float* gradient, std::int64_t count,
                                   float* result) {
  HWY_DYNAMIC_DISPATCH(softmax_input_gradient_run)(output, gradient, count, result);
}

float loops::total(const float* values, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(total_run)(values, count);
}

}  // namespace millrace::cpu
#endif
