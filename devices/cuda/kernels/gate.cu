#include <millrace/devices/cuda/kernels/activations.cuh>
#include <millrace/devices/cuda/kernels/packs.cuh>
#include <millrace/devices/cuda/kernels/sequence_kernels.hpp>

namespace millrace::cuda {
namespace {

/// A gate's rows, of which a thread takes one pack of columns at a time.
template <class T>
struct GateRows {
  static constexpr int n = pack_width<T>;

  explicit GateRows(const ops::Gate& op)
      : input(op.input.as<T>()),
        output(op.output.as<T>()),
        width(op.output.shape[1]),
        across(divide_up(width, n)),
        packs(op.output.shape[0] * across) {}

  unsigned blocks(const LaunchContext& context) const { return blocks_for_threads(context, packs); }

  /// Calls `body(its place in the input, its place in the output, available)` for each.
  template <class Body>
  __device__ void for_each(Body body) const {
    for (std::int64_t pack = thread_in_grid(); pack < packs; pack += grid_threads()) {
      const std::int64_t row = pack / across;
      const std::int64_t column = (pack - (row * across)) * n;
      body((2 * row * width) + column, (row * width) + column, width - column);
    }
  }

  const T* input;
  T* output;
  std::int64_t width, across, packs;
};

template <class T>
__global__ void gate_kernel(GateRows<T> op) {
  constexpr int n = pack_width<T>;
  op.for_each([&](std::int64_t in, std::int64_t out, std::int64_t available) {
    const Floats<n> gate = load_up_to<n>(op.input + in, available);
    Floats<n> up = load_up_to<n>(op.input + in + op.width, available);
    for (int k = 0; k < n; ++k) up[k] *= gate[k] * sigmoid_of(gate[k]);
    store_up_to(op.output + out, available, up);
  });
}

template <class T>
__global__ void gate_gradient_kernel(GateRows<T> op, const T* output_gradient, T* input_gradient) {
  constexpr int n = pack_width<T>;
  op.for_each([&](std::int64_t in, std::int64_t out, std::int64_t available) {
    const Floats<n> gate = load_up_to<n>(op.input + in, available);
    const Floats<n> up = load_up_to<n>(op.input + in + op.width, available);
    const Floats<n> given = load_up_to<n>(output_gradient + out, available);
    Floats<n> of_gate;
    Floats<n> of_up;
    Floats<n> output;
    for (int k = 0; k < n; ++k) {
      const float silu = gate[k] * sigmoid_of(gate[k]);
      of_gate[k] = given[k] * up[k] * silu_slope(gate[k]);
      of_up[k] = given[k] * silu;
      output[k] = up[k] * silu;
    }
    store_up_to(input_gradient + in, available, of_gate);
    store_up_to(input_gradient + in + op.width, available, of_up);
    store_up_to(op.output + out, available, output);
  });
}

}  // namespace

void run(const LaunchContext& context, const ops::Gate& op) {
  with_real_type(op.input.type, [&]<class T>(T) {
    const GateRows<T> rows(op);
    launch("gate", gate_kernel<T>, rows.blocks(context), block_threads, context.stream, rows);
  });
}

void run(const LaunchContext& context, const ops::GateGradient& op) {
  with_real_type(op.input_gradient.type, [&]<class T>(T) {
    const GateRows<T> rows(op.forward);
    launch("gate_gradient", gate_gradient_kernel<T>, rows.blocks(context), block_threads,
           context.stream, rows, op.output_gradient.as<const T>(), op.input_gradient.as<T>());
  });
}

}  // namespace millrace::cuda
