#include <millrace/devices/cuda/kernels/activations.cuh>
#include <millrace/devices/cuda/kernels/map.cuh>
#include <millrace/devices/random.hpp>

namespace millrace::cuda {
namespace {

struct ScaleAndShift {
  __device__ float operator()(float value) const { return fmaf(value, scale, shift); }

  float scale;
  float shift;
};

struct Plus {
  __device__ float operator()(float left, float right) const { return left + right; }
};

struct Rectify {
  __device__ float operator()(float value) const { return value < 0 ? 0.0F : value; }
};

struct RectifyGradient {
  __device__ float operator()(float output, float gradient) const {
    return output <= 0 ? 0.0F : gradient;
  }
};

/// In its tanh form, gelu(x) = x sigmoid(x (linear + cubic x^2)).
constexpr float gelu_linear = 1.5957691216057308F;
constexpr float gelu_cubic = 0.044715F * gelu_linear;

__device__ float gelu_gate(float value) {
  return 1 / (1 + expf(-value * (gelu_linear + (gelu_cubic * value * value))));
}

struct ApplyGelu {
  __device__ float operator()(float value) const { return value * gelu_gate(value); }
};

struct TimesGeluSlope {
  __device__ float operator()(float value, float gradient) const {
    const float gate = gelu_gate(value);
    const float spread = gate * (1 - gate) * value;  // 0 wherever the square could overflow
    return gradient * (gate + (spread * gelu_linear) + (spread * value * value * 3 * gelu_cubic));
  }
};

struct ApplyExactGelu {
  __device__ float operator()(float value) const { return value * normal_below(value); }
};

struct TimesExactGeluSlope {
  __device__ float operator()(float value, float gradient) const {
    return gradient * exact_gelu_slope(value);
  }
};

struct DropoutMask {
  const std::uint64_t* keys;
  std::int64_t sample_elements;
  std::uint32_t site;
  std::uint32_t threshold;
  float scale;
};

template <class T>
__global__ void dropout_kernel(Elements<pack_width<T>> elements, DropoutMask mask, const T* input,
                               T* output) {
  elements.for_each([&]<int N>(Place<N> at) {
    std::int64_t sample = at.first() / mask.sample_elements;
    std::int64_t within = at.first() - (sample * mask.sample_elements);
    Random random(0);
    std::uint64_t draw = 0;
    Floats<N> values = at.read(input);
    for (int k = 0; k < N; ++k) {
      if (k == 0 || within == 0) random = Random(mask.keys[sample]).fork(mask.site);
      if (k == 0 || within % 2 == 0) draw = random.at(static_cast<std::uint64_t>(within) / 2);
      const auto bits = static_cast<std::uint32_t>(within % 2 == 0 ? draw : draw >> 32U);
      values[k] = bits >= mask.threshold ? values[k] * mask.scale : 0.0F;
      if (++within == mask.sample_elements) {
        within = 0;
        ++sample;
      }
    }
    at.write(output, values);
  });
}

}  // namespace

void run(const LaunchContext& context, const ops::Convert& op) {
  with_real_type(op.output.type, [&]<class Out>(Out) {
    const auto convert = [&]<class In>(In) {
      map<Out>("convert", context, ScaleAndShift{op.scale, op.shift}, op.output,
               op.input.as<const In>());
    };
    if (op.input.type == DType::u8) {
      convert(std::uint8_t{});
    } else if (op.input.type == DType::i32) {
      convert(std::int32_t{});
    } else {
      with_real_type(op.input.type, convert);
    }
  });
}

void run(const LaunchContext& context, const ops::Add& op) {
  map_reals("add", context, Plus{}, op.output, op.left, op.right);
}

void run(const LaunchContext& context, const ops::Relu& op) {
  map_reals("relu", context, Rectify{}, op.output, op.input);
}

void run(const LaunchContext& context, const ops::ReluGradient& op) {
  map_reals("relu_gradient", context, RectifyGradient{}, op.input_gradient, op.output,
            op.output_gradient);
}

void run(const LaunchContext& context, const Gelu& op) {
  if (op.form == ops::Gelu::exact) {
    return map_reals("gelu", context, ApplyExactGelu{}, op.output, op.input);
  }
  map_reals("gelu", context, ApplyGelu{}, op.output, op.input);
}

void run(const LaunchContext& context, const GeluGradient& op) {
  if (op.form == ops::Gelu::exact) {
    return map_reals("gelu_gradient", context, TimesExactGeluSlope{}, op.input_gradient, op.input,
                     op.output_gradient);
  }
  map_reals("gelu_gradient", context, TimesGeluSlope{}, op.input_gradient, op.input,
            op.output_gradient);
}

void run(const LaunchContext& context, const ops::Dropout& op) {
  const DropoutMask mask{.keys = op.keys.as<const std::uint64_t>(),
                         .sample_elements = op.input.elements() / op.input.shape[0],
                         .site = op.site,
                         .threshold = ops::dropout_threshold(op.probability),
                         .scale = 1 / (1 - op.probability)};
  with_real_type(op.input.type, [&]<class T>(T) {
    const T* input = op.input.as<T>();
    T* output = op.output.as<T>();
    const auto elements = Elements<pack_width<T>>::of(op.input.elements(), input, output);
    launch("dropout", dropout_kernel<T>, elements.blocks(context), block_threads, context.stream,
           elements, mask, input, output);
  });
}

}  // namespace millrace::cuda
