#include <numbers>

#include <millrace/devices/backend/strided_rows.hpp>
#include <millrace/devices/cuda/kernels/activations.cuh>
#include <millrace/devices/cuda/kernels/general_kernels.hpp>
#include <millrace/devices/cuda/kernels/map.cuh>

// A kernel takes its function as a number, so that there are few of them to compile.

namespace millrace::cuda {
namespace {

using Kind = ops::UnaryFunction::Kind;

/// `sinf` takes local memory, to reduce a large angle.
__device__ float sine_of(float x, bool is_cosine) {
  const double half_turns = x * std::numbers::inv_pi;
  return static_cast<float>(is_cosine ? cospi(half_turns) : sinpi(half_turns));
}

__device__ float power_of(float x, float exponent) {
  if (exponent == 1) return x;
  return exponent == 2 ? x * x : powf(x, exponent);
}

[[gnu::noinline]] __device__ float value_of(Kind kind, float first, float second, float x) {
  switch (kind) {
    case Kind::abs:
      return fabsf(x);
    case Kind::clamp:
      x = x < first ? first : x;
      return x > second ? second : x;
    case Kind::leaky_relu:
      return x > 0 ? x : x * first;
    case Kind::pow:
      return power_of(x, first);
    case Kind::log:
      return logf(x);
    case Kind::sin:
    case Kind::cos:
      return sine_of(x, kind == Kind::cos);
    case Kind::softplus:
      return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
    case Kind::silu:
      return x * sigmoid_of(x);
    case Kind::sqrt:
      return sqrtf(x);
    case Kind::rsqrt:
      return 1 / sqrtf(x);
    case Kind::exp:
      return expf(x);
    case Kind::sigmoid:
      return sigmoid_of(x);
    default:
      return tanhf(x);
  }
}

/// `x` is what the op has saved.
[[gnu::noinline]] __device__ float gradient_of(Kind kind, float first, float second, float x,
                                               float gradient) {
  switch (kind) {
    case Kind::abs:
      if (x > 0) return gradient;
      return x < 0 ? -gradient : 0.0F;
    case Kind::clamp:
      return x >= first && x <= second ? gradient : 0.0F;
    case Kind::leaky_relu:
      return x > 0 ? gradient : first * gradient;
    case Kind::pow:
      return first == 0 ? 0.0F : first * power_of(x, first - 1) * gradient;
    case Kind::log:
      return gradient / x;
    case Kind::sin:
    case Kind::cos:
      return sine_of(x, kind == Kind::sin) * (kind == Kind::sin ? gradient : -gradient);
    case Kind::softplus:
      return sigmoid_of(x) * gradient;
    case Kind::silu:
      return silu_slope(x) * gradient;
    case Kind::sqrt:
      return gradient / (x + x);
    case Kind::rsqrt:
      return -0.5F * x * (x * x) * gradient;
    case Kind::exp:
      return x * gradient;
    case Kind::sigmoid:
      return (1 - x) * x * gradient;
    default:
      return (1 - x) * (1 + x) * gradient;
  }
}

struct ApplyUnary {
  __device__ float operator()(float x) const {
    return value_of(function.kind, function.first, function.second, x);
  }
  __device__ float operator()(float saved, float gradient) const {
    return gradient_of(function.kind, function.first, function.second, saved, gradient);
  }

  ops::UnaryFunction function;
};

struct ApplyBinary {
  __device__ float operator()(float a, float b) const {
    switch (function) {
      case ops::BinaryFunction::add:
        return a + b;
      case ops::BinaryFunction::subtract:
        return a - b;
      case ops::BinaryFunction::multiply:
        return a * b;
      case ops::BinaryFunction::divide:
        return a / b;
      case ops::BinaryFunction::maximum:
        return a > b || isnan(a) ? a : b;
      case ops::BinaryFunction::minimum:
        return a < b || isnan(a) ? a : b;
      case ops::BinaryFunction::equal:
        return a == b ? 1.0F : 0.0F;
      case ops::BinaryFunction::greater:
        return a > b ? 1.0F : 0.0F;
      case ops::BinaryFunction::right_if:
        return a == 0 ? 0.0F : b;
      default:
        return a == 0 ? b : 0.0F;
    }
  }

  ops::BinaryFunction function;
};

/// With a `step` of 0, one value fills the pack.
template <int N, class T>
__device__ Floats<N> load_or_repeat(const T* from, std::int64_t step, std::int64_t available) {
  if (step != 0) return load_up_to<N>(from, available);
  Floats<N> pack;
  for (int k = 0; k < N; ++k) pack[k] = widen(*from);
  return pack;
}

template <class T>
__global__ void binary_kernel(backend::StridedRows block, ApplyBinary function, const T* left,
                              const T* right, T* output) {
  constexpr int n = pack_width<T>;
  const std::int64_t packs = divide_up(block.width(), n);
  for (std::int64_t task = thread_in_grid(); task < block.rows() * packs; task += grid_threads()) {
    const std::int64_t row = task / packs;
    const std::int64_t column = (task - (row * packs)) * n;
    const std::int64_t available = block.width() - column;
    const auto at = block.offsets(row, column);
    store_up_to(
        output + (row * block.width()) + column, available,
        map_pack(function, load_or_repeat<n>(left + at.first, block.steps().first, available),
                 load_or_repeat<n>(right + at.second, block.steps().second, available)));
  }
}

}  // namespace

void run(const LaunchContext& context, const ops::Unary& op) {
  if (op.function.kind == ops::UnaryFunction::gelu) {
    return run(context, Gelu{op.input, op.output, ops::Gelu::exact});
  }
  map_reals("unary", context, ApplyUnary{op.function}, op.output, op.input);
}

void run(const LaunchContext& context, const ops::UnaryGradient& op) {
  if (op.function.kind == ops::UnaryFunction::gelu) {
    return run(context,
               GeluGradient{op.saved, op.output_gradient, op.input_gradient, ops::Gelu::exact});
  }
  map_reals("unary_gradient", context, ApplyUnary{op.function}, op.input_gradient, op.saved,
            op.output_gradient);
}

void run(const LaunchContext& context, const ops::Binary& op) {
  const backend::StridedRows block(op);
  with_real_type(op.output.type, [&]<class T>(T) {
    launch("binary", binary_kernel<T>,
           blocks_for_threads(context, block.rows() * divide_up(block.width(), pack_width<T>)),
           block_threads, context.stream, block, ApplyBinary{op.function}, op.left.as<const T>(),
           op.right.as<const T>(), op.output.as<T>());
  });
}

}  // namespace millrace::cuda
