#include <millrace/devices/backend/muon_batches.hpp>
#include <millrace/devices/backend/update_rule.hpp>
#include <millrace/devices/cuda/kernels/muon_kernels.hpp>
#include <millrace/devices/cuda/kernels/packs.cuh>

// The norms' parts depend on the shape alone, so that all replicas add them up in one order.

namespace millrace::cuda {
namespace {

constexpr int most_norm_parts = backend::MuonBatch::most_parts;
static_assert(most_norm_parts <= block_threads);
constexpr int muon_width = pack_width<float>;
using MuonFloats = Floats<muon_width>;

struct MuonArrays {
  explicit MuonArrays(const MuonMatrix& matrix)
      : state(matrix.op->target.state.as<const ops::UpdateState>()),
        weights(matrix.op->target.weights.as<float>() + matrix.place.offset),
        gradients(matrix.op->target.gradients.as<const float>() + matrix.place.offset),
        velocity(matrix.op->velocity.as<float>() + matrix.place.offset),
        count(matrix.place.elements()),
        parts(matrix.parts),
        part_count(
            static_cast<int>(std::min<std::int64_t>(divide_up(count, 4096), most_norm_parts))),
        momentum(matrix.op->momentum),
        nesterov(matrix.op->nesterov),
        normalizes_weights(matrix.op->normalizes_weights) {}

  /// Calls `body(at)` for each pack of this thread's share.
  template <class Body>
  __device__ void for_each(Body body) const {
    for (std::int64_t at = thread_in_grid() * muon_width; at < count;
         at += grid_threads() * muon_width) {
      body(at);
    }
  }

  template <class T>
  __device__ MuonFloats read(const T* array, std::int64_t at) const {
    return load_up_to<muon_width>(array + at, count - at);
  }

  __device__ float direction(float gradient, float new_velocity) const {
    return nesterov ? gradient + (momentum * new_velocity) : new_velocity;
  }

  /// Of the direction (0) or of the weights (1). Every thread must call this.
  __device__ double norm(int which) const {
    const int part = thread_in_block();
    return sqrt(
        team_sum<block_threads>(part < part_count ? parts[(which * most_norm_parts) + part] : 0.0));
  }

  const ops::UpdateState* state;
  float* weights;
  const float* gradients;
  float* velocity;
  std::int64_t count;
  double* parts;
  int part_count;
  float momentum;
  bool nesterov;
  bool normalizes_weights;
};

__global__ void muon_velocity_kernel(MuonArrays m) {
  if (m.state->skip != 0) return;
  const float gradient_scale = m.state->gradient_scale;
  double of_direction = 0;
  double of_weights = 0;
  m.for_each([&](std::int64_t at) {
    const MuonFloats gradients = m.read(m.gradients, at);
    const MuonFloats weights = m.normalizes_weights ? m.read(m.weights, at) : MuonFloats{};
    MuonFloats velocity = m.read(m.velocity, at);
    for (int k = 0; k < muon_width; ++k) {
      const float gradient = gradients[k] * gradient_scale;
      velocity[k] = (m.momentum * velocity[k]) + gradient;
      const double direction = m.direction(gradient, velocity[k]);
      of_direction += direction * direction;
      of_weights += static_cast<double>(weights[k]) * weights[k];
    }
    store_up_to(m.velocity + at, m.count - at, velocity);
  });
  of_direction = team_sum<block_threads>(of_direction);
  of_weights = team_sum<block_threads>(of_weights);
  if (thread_in_block() != 0) return;
  m.parts[blockIdx.x] = of_direction;
  m.parts[most_norm_parts + blockIdx.x] = of_weights;
}

template <class T>
__global__ void muon_direction_kernel(MuonArrays m, T* x) {
  if (m.state->skip != 0) {
    m.for_each([&](std::int64_t at) { store_up_to(x + at, m.count - at, MuonFloats{}); });
    return;
  }
  const float gradient_scale = m.state->gradient_scale;
  const auto factor = static_cast<float>(1 / (m.norm(0) + ops::MuonUpdate::epsilon));
  m.for_each([&](std::int64_t at) {
    const MuonFloats gradients = m.read(m.gradients, at);
    MuonFloats values = m.read(m.velocity, at);
    for (int k = 0; k < muon_width; ++k) {
      values[k] = m.direction(gradients[k] * gradient_scale, values[k]) * factor;
    }
    store_up_to(x + at, m.count - at, values);
  });
}

/// `decay` and `rate_scale` multiply the state's rate. `rounded` may be null.
template <class T>
__global__ void muon_weights_kernel(MuonArrays m, const T* x, T* rounded, float decay,
                                    float rate_scale, double wanted_norm) {
  if (m.state->skip != 0) return;
  const float rate = m.state->learning_rate * rate_scale;
  float shrink = 1 - (m.state->learning_rate * decay);
  if (const double norm = m.normalizes_weights ? m.norm(1) : 0; norm > 0) {
    shrink *= static_cast<float>(wanted_norm / norm);
  }
  m.for_each([&](std::int64_t at) {
    const MuonFloats direction = m.read(x, at);
    MuonFloats weights = m.read(m.weights, at);
    for (int k = 0; k < muon_width; ++k) weights[k] = (weights[k] * shrink) - (rate * direction[k]);
    store_up_to(m.weights + at, m.count - at, weights);
    if (rounded != nullptr) store_up_to(rounded + at, m.count - at, weights);
  });
}

/// Row y of the grid takes matrix y.
template <class T>
__global__ void muon_factor_kernel(const T* grams, T* squares, std::int64_t side,
                                   std::int64_t stride) {
  for (std::int64_t i = thread_in_grid(); i < side * side; i += grid_threads()) {
    const std::int64_t at = (blockIdx.y * stride) + i;
    squares[at] = narrow<T>((i % (side + 1) == 0 ? ops::MuonUpdate::a : 0.0F) +
                            (ops::MuonUpdate::b * widen(grams[at])) +
                            (ops::MuonUpdate::c * widen(squares[at])));
  }
}

}  // namespace

void find_direction(const LaunchContext& context, const MuonMatrix& matrix) {
  const MuonArrays arrays(matrix);
  launch("muon_velocity", muon_velocity_kernel, static_cast<unsigned>(arrays.part_count),
         block_threads, context.stream, arrays);
  with_real_type(matrix.x.type, [&]<class T>(T) {
    launch("muon_direction", muon_direction_kernel<T>,
           blocks_for_threads(context, divide_up(arrays.count, muon_width)), block_threads,
           context.stream, arrays, matrix.x.as<T>());
  });
}

void move_weights(const LaunchContext& context, const MuonMatrix& matrix) {
  const MuonArrays arrays(matrix);
  const ops::UpdateTarget& target = matrix.op->target;
  with_real_type(matrix.x.type, [&]<class T>(T) {
    T* rounded = target.rounded ? target.rounded.as<T>() + matrix.place.offset : nullptr;
    launch("muon_weights", muon_weights_kernel<T>,
           blocks_for_threads(context, divide_up(arrays.count, muon_width)), block_threads,
           context.stream, arrays, matrix.x.as<const T>(), rounded,
           target.rate_scale * target.weight_decay,
           backend::muon_rate_scale(*matrix.op, matrix.place),
           std::sqrt(static_cast<double>(matrix.place.rows)));
  });
}

void run(const LaunchContext& context, const NewtonSchulzFactor& op) {
  const dim3 grid(blocks_for_threads(context, op.side * op.side),
                  static_cast<unsigned>(op.grams.shape[0]));
  with_real_type(op.grams.type, [&]<class T>(T) {
    launch("muon_factor", muon_factor_kernel<T>, grid, block_threads, context.stream,
           op.grams.as<const T>(), op.squares.as<T>(), op.side, op.grams.shape[1]);
  });
}

}  // namespace millrace::cuda
