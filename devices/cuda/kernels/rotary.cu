#include <cmath>
#include <numbers>
#include <span>

#include <millrace/devices/cuda/kernels/packs.cuh>
#include <millrace/devices/cuda/kernels/sequence_kernels.hpp>

// A thread takes one pack of a token's pairs through a few heads, which share its sines and
// cosines.

namespace millrace::cuda {
namespace {

constexpr int heads_per_thread = 4;

template <class T>
struct RotaryHeads {
  const T* input;
  T* output;
  std::int64_t length, first_position;
  int heads, turned, pairs;
  int packs, runs;  // of a head's pairs, and of a token's heads
  std::int64_t tasks;
  float frequencies[ops::Rotary::most_pairs];  // 0 past the last pair, and negative to turn back
};

template <class T>
__global__ void rotary_kernel(const RotaryHeads<T> op) {
  constexpr int n = pack_width<T>;
  for (std::int64_t task = thread_in_grid(); task < op.tasks; task += grid_threads()) {
    const std::int64_t token = task / (op.packs * op.runs);
    const auto within = static_cast<int>(task - (token * op.packs * op.runs));
    const int pair = within % op.packs * n;
    const int first = within / op.packs * heads_per_thread;
    const auto position = static_cast<float>(op.first_position + (token % op.length));
    Floats<n> sines;
    Floats<n> cosines;
#pragma unroll
    for (int k = 0; k < n; ++k) {
      // Whole turns come off in f64, since `sincosf` needs local memory for a large angle.
      const double turns =
          static_cast<double>(position * op.frequencies[pair + k]) * (std::numbers::inv_pi / 2);
      sincospif(2 * static_cast<float>(turns - rint(turns)), &sines[k], &cosines[k]);
    }
    for (int head = first; head < first + heads_per_thread && head < op.heads; ++head) {
      const std::int64_t at = (((token * op.heads) + head) * 2 * op.pairs) + pair;
      Floats<n> x = load_up_to<n>(op.input + at, op.pairs - pair);
      Floats<n> y = load_up_to<n>(op.input + at + op.pairs, op.pairs - pair);
      if (head < op.turned) {
        for (int k = 0; k < n; ++k) {
          const float old = x[k];
          x[k] = fmaf(-y[k], sines[k], old * cosines[k]);
          y[k] = fmaf(old, sines[k], y[k] * cosines[k]);
        }
      }
      store_up_to(op.output + at, op.pairs - pair, x);
      store_up_to(op.output + at + op.pairs, op.pairs - pair, y);
    }
  }
}

}  // namespace

void run(const LaunchContext& context, const ops::Rotary& op) {
  const Shape& shape = op.input.shape;
  with_real_type(op.input.type, [&]<class T>(T) {
    const std::int64_t packs = divide_up(shape[3] / 2, pack_width<T>);
    const std::int64_t runs = divide_up(shape[2], heads_per_thread);
    RotaryHeads<T> heads{.input = op.input.as<T>(),
                         .output = op.output.as<T>(),
                         .length = shape[1],
                         .first_position = op.first_position,
                         .heads = static_cast<int>(shape[2]),
                         .turned = static_cast<int>(op.turned),
                         .pairs = static_cast<int>(shape[3] / 2),
                         .packs = static_cast<int>(packs),
                         .runs = static_cast<int>(runs),
                         .tasks = shape[0] * shape[1] * runs * packs,
                         .frequencies = {}};
    op.frequencies(std::span<float>(heads.frequencies, heads.pairs));
    for (float& frequency : heads.frequencies) frequency *= op.inverse ? -1.0F : 1.0F;
    launch("rotary", rotary_kernel<T>, blocks_for_threads(context, heads.tasks), block_threads,
           context.stream, heads);
  });
}

}  // namespace millrace::cuda
