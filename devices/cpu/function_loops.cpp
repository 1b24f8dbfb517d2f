#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include <millrace/devices/cpu/loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/devices/cpu/function_loops.cpp"
#include <hwy/foreach_target.h>
// These follow foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <millrace/devices/cpu/activations-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {
namespace {

/// For the rarer functions, which the C library computes.
template <class Function>
HWY_INLINE Vector by_lane(Vector x, const Function& function) {
  std::array<float, lanes> values;
  hn::StoreU(x, floats, values.data());
  for (float& value : values) value = function(value);
  return hn::LoadU(floats, values.data());
}

HWY_INLINE Vector power_of(Vector x, float exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return hn::Mul(x, x);
  return by_lane(x, [=](float value) { return std::pow(value, exponent); });
}

HWY_INLINE Vector sine_of(Vector x, bool is_cosine) {
  return by_lane(x, [=](float value) { return is_cosine ? std::cos(value) : std::sin(value); });
}

/// `exponential`, up to the largest f32 and past it.
HWY_INLINE Vector any_exponential(Vector x) {
  const auto is_large = hn::Gt(x, splat(80));
  const Vector less = hn::IfThenElse(is_large, hn::Min(hn::Sub(x, splat(1)), splat(88)), x);
  return hn::Mul(exponential(less),
                 hn::IfThenElse(is_large, splat(std::numbers::e_v<float>), splat(1)));
}

HWY_INLINE Vector value_of(const ops::UnaryFunction& function, Vector x) {
  using Kind = ops::UnaryFunction::Kind;
  const Vector first = splat(function.first);
  switch (function.kind) {
    case Kind::abs:
      return hn::Abs(x);
    case Kind::clamp:
      x = hn::IfThenElse(hn::Lt(x, first), first, x);
      return hn::IfThenElse(hn::Gt(x, splat(function.second)), splat(function.second), x);
    case Kind::leaky_relu:
      return hn::IfThenElse(hn::Gt(x, splat(0)), x, hn::Mul(x, first));
    case Kind::pow:
      return power_of(x, function.first);
    case Kind::log:
      return by_lane(x, [](float value) { return std::log(value); });
    case Kind::sin:
    case Kind::cos:
      return sine_of(x, function.kind == Kind::cos);
    case Kind::softplus:
      return hn::Add(rectified(x), hn::Log1p(floats, exponential(hn::Neg(hn::Abs(x)))));
    case Kind::silu:
      return hn::Mul(x, sigmoid_of(x));
    case Kind::sqrt:
      return hn::Sqrt(x);
    case Kind::rsqrt:
      return hn::Div(splat(1), hn::Sqrt(x));
    case Kind::exp:
      return any_exponential(x);
    case Kind::sigmoid:
      return sigmoid_of(x);
    default:
      return tanh_of(x);
  }
}

/// `x` is what the op has saved.
HWY_INLINE Vector gradient_of(const ops::UnaryFunction& function, Vector x, Vector gradient) {
  using Kind = ops::UnaryFunction::Kind;
  const Vector first = splat(function.first);
  const auto times = [&](Vector slope) MILLRACE_INLINED { return hn::Mul(slope, gradient); };
  switch (function.kind) {
    case Kind::abs:
      return hn::IfThenElse(hn::Gt(x, splat(0)), gradient,
                            hn::IfThenElseZero(hn::Lt(x, splat(0)), hn::Neg(gradient)));
    case Kind::clamp:
      return hn::IfThenElseZero(hn::And(hn::Ge(x, first), hn::Le(x, splat(function.second))),
                                gradient);
    case Kind::leaky_relu:
      return hn::IfThenElse(hn::Gt(x, splat(0)), gradient, times(first));
    case Kind::pow:
      return function.first == 0 ? splat(0)
                                 : times(hn::Mul(first, power_of(x, function.first - 1)));
    case Kind::log:
      return hn::Div(gradient, x);
    case Kind::sin:
      return times(sine_of(x, true));
    case Kind::cos:
      return times(hn::Neg(sine_of(x, false)));
    case Kind::softplus:
      return times(sigmoid_of(x));
    case Kind::silu:
      return times(silu_slope(x));
    case Kind::sqrt:
      return hn::Div(gradient, hn::Add(x, x));
    case Kind::rsqrt:
      return times(hn::Mul(hn::Mul(x, splat(-0.5F)), hn::Mul(x, x)));
    case Kind::exp:
      return times(x);
    case Kind::sigmoid:
      return times(hn::Mul(hn::Sub(splat(1), x), x));
    default:
      return times(hn::Mul(hn::Sub(splat(1), x), hn::Add(splat(1), x)));
  }
}

/// x86's own would drop a NaN.
HWY_INLINE Vector extreme_of(Vector a, Vector b, bool is_maximum) {
  return hn::IfThenElse(hn::Or(is_maximum ? hn::Gt(a, b) : hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

HWY_INLINE Vector value_of(ops::BinaryFunction function, Vector a, Vector b) {
  using Kind = ops::BinaryFunction;
  switch (function) {
    case Kind::add:
      return hn::Add(a, b);
    case Kind::subtract:
      return hn::Sub(a, b);
    case Kind::multiply:
      return hn::Mul(a, b);
    case Kind::divide:
      return hn::Div(a, b);
    case Kind::maximum:
    case Kind::minimum:
      return extreme_of(a, b, function == Kind::maximum);
    case Kind::equal:
      return hn::IfThenElseZero(hn::Eq(a, b), splat(1));
    case Kind::greater:
      return hn::IfThenElseZero(hn::Gt(a, b), splat(1));
    case Kind::right_if:
      return hn::IfThenZeroElse(hn::Eq(a, splat(0)), b);
    default:
      return hn::IfThenElseZero(hn::Eq(a, splat(0)), b);
  }
}

// The function is chosen anew for each vector, which a processor predicts.

void unary_run(ops::UnaryFunction function, const float* input, std::int64_t count, float* output) {
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    piece.store(value_of(function, piece.load(input)), output);
  });
}

void unary_gradient_run(ops::UnaryFunction function, const float* saved, const float* gradient,
                        std::int64_t count, float* result) {
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    piece.store(gradient_of(function, piece.load(saved), piece.load(gradient)), result);
  });
}

void gelu_run(const TensorView& input, const TensorView& gradient, const TensorView& result) {
  with_type(input.type, [&]<class T>(T /*type*/) MILLRACE_INLINED {
    for_pieces(input.elements(), [from = input.as<T>(), given = gradient.as<T>(),
                                  to = result.as<T>()](auto piece) MILLRACE_INLINED {
      const Vector x = piece.stream(from);
      piece.write(
          given == nullptr ? exact_gelu(x) : hn::Mul(exact_gelu_slope(x), piece.stream(given)), to);
    });
  });
}

void binary_run(ops::BinaryFunction function, const float* left, const float* right,
                std::int64_t count, float* output) {
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    piece.store(value_of(function, piece.load(left), piece.load(right)), output);
  });
}

float extreme_run(const float* values, std::int64_t count, bool is_maximum) {
  Vector best = splat(values[0]);
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    best = extreme_of(best, piece.or_else(piece.load(values), values[0]), is_maximum);
  });
  if (!hn::AllFalse(floats, hn::IsNaN(best))) return NAN;
  return is_maximum ? hn::ReduceMax(floats, best) : hn::ReduceMin(floats, best);
}

}  // namespace
}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::cpu {

HWY_EXPORT(unary_run);
HWY_EXPORT(unary_gradient_run);
HWY_EXPORT(gelu_run);
HWY_EXPORT(binary_run);
HWY_EXPORT(extreme_run);

void loops::unary(const ops::UnaryFunction& function, const float* input, std::int64_t count,
                  float* output) {
  HWY_DYNAMIC_DISPATCH(unary_run)(function, input, count, output);
}

void loops::unary_gradient(const ops::UnaryFunction& function, const float* saved,
                           const float* gradient, std::int64_t count, float* result) {
  HWY_DYNAMIC_DISPATCH(unary_gradient_run)(function, saved, gradient, count, result);
}

void loops::gelu(const TensorView& input, const TensorView& gradient, const TensorView& result) {
  HWY_DYNAMIC_DISPATCH(gelu_run)(input, gradient, result);
}

void loops::binary(ops::BinaryFunction function, const float* left, const float* right,
                   std::int64_t count, float* output) {
  HWY_DYNAMIC_DISPATCH(binary_run)(function, left, right, count, output);
}

float loops::extreme(const float* values, std::int64_t count, bool is_maximum) {
  return HWY_DYNAMIC_DISPATCH(extreme_run)(values, count, is_maximum);
}

}  // namespace millrace::cpu
#endif
