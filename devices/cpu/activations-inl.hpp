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

/// The standard normal distribution at x.
struct Normal {
  Vector below, density;
};

HWY_INLINE Normal standard_normal(Vector x) {
  // The tail over exp(-x^2 / 2), as a minimax fit in t that is good to 2e-7 of it.
  const Vector bell = exponential(hn::Mul(hn::Mul(x, splat(-0.5F)), x));
  const Vector t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.3125F), splat(1)));
  Vector fit = splat(0.0350854546F);
  HWY_UNROLL(7)
  for (const float factor : {-0.13474312F, 0.138437333F, -0.00265716905F, 0.104356325F,
                             0.110008962F, 0.124845992F, 0.124666322F}) {
    fit = hn::MulAdd(fit, t, splat(factor));
  }
  const Vector tail = hn::Mul(hn::Mul(fit, t), bell);
  return {hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)),
          hn::Mul(bell, splat(0.39894228F))};
}

HWY_INLINE Vector exact_gelu(Vector x) {
  return hn::Mul(x, standard_normal(x).below);
}

HWY_INLINE Vector exact_gelu_slope(Vector x) {
  const Normal normal = standard_normal(x);
  return hn::MulAdd(normal.density, x, normal.below);
}

}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
