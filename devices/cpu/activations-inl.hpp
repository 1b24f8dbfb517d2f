// Included once for each instruction set, in Highway's way: the guard toggles with the target.
#if defined(MILLRACE_CPU_ACTIVATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MILLRACE_CPU_ACTIVATIONS_INL
#undef MILLRACE_CPU_ACTIVATIONS_INL
#else
#define MILLRACE_CPU_ACTIVATIONS_INL
#endif

#include <hwy/highway.h>

#include <millrace/devices/cpu/exponential-inl.hpp>
#include <millrace/devices/cpu/vectors-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {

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

HWY_INLINE Vector silu_slope(Vector x) {
  const Vector gate = sigmoid_of(x);
  return hn::MulAdd(hn::Mul(gate, hn::Sub(splat(1), gate)), x, gate);
}

/// The normal distribution function, from a Chebyshev fit of erfc that is good to 1.2e-7.
HWY_INLINE Vector normal_below(Vector x) {
  const Vector t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.35355339F), splat(1)));
  Vector fit = splat(0.17087277F);
  HWY_UNROLL(9)
  for (const float factor : {-0.82215223F, 1.48851587F, -1.13520398F, 0.27886807F, -0.18628806F,
                             0.09678418F, 0.37409196F, 1.00002368F, -1.26551223F}) {
    fit = hn::MulAdd(fit, t, splat(factor));
  }
  const Vector tail =
      hn::Mul(hn::Mul(t, splat(0.5F)), exponential(hn::MulAdd(hn::Mul(x, splat(-0.5F)), x, fit)));
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
}

HWY_INLINE Vector exact_gelu_slope(Vector x) {
  const Vector density =
      hn::Mul(exponential(hn::Mul(hn::Mul(x, splat(-0.5F)), x)), splat(0.39894228F));
  return hn::MulAdd(density, x, normal_below(x));
}

}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
