#include <millrace/devices/cuda/kernels/channel_groups.cuh>

// A block takes each line of what is written, and a thread gathers for one group, so nothing needs
// an atomic. Neighbouring windows find what they share in the caches.

namespace millrace::cuda {
namespace {

struct Images {
  explicit Images(const TensorView& view)
      : data(view.data),
        samples(view.shape[0]),
        height(static_cast<int>(view.shape[1])),
        width(static_cast<int>(view.shape[2])),
        channels(static_cast<int>(view.shape[3])) {}

  /// Calls `body(sample, row)` for each of this block's lines.
  template <class Body>
  __device__ void for_each_line(Body body) const {
    for (std::int64_t line = blockIdx.x; line < samples * height; line += gridDim.x) {
      body(line / height, static_cast<int>(line % height));
    }
  }

  /// Calls `body(column, channel)` for each of this thread's groups of a line.
  template <class Body>
  __device__ void for_each_group(Body body) const {
    const auto in_pixel = static_cast<unsigned>(divide_up(channels, group_channels));
    for (unsigned group = threadIdx.x; group < width * in_pixel; group += blockDim.x) {
      body(static_cast<int>(group / in_pixel), static_cast<int>(group % in_pixel) * group_channels);
    }
  }

  __device__ GroupPlace place(std::int64_t sample, int row, int column, int channel) const {
    return {(((sample * height) + row) * (width * channels)) + ((column * channels) + channel),
            channels - channel};
  }

  void* data;
  std::int64_t samples;
  int height, width, channels;
};

/// Some rows or columns.
struct Span {
  int first, end;
};

/// The input and the output stand for their gradients too.
struct Pool {
  Images input, output;
  std::uint8_t* winners;  // or null
  ops::Window window;

  __device__ float area() const {
    return static_cast<float>(window.height) * static_cast<float>(window.width);
  }
  __device__ int start_of(int index) const { return (index * window.stride) - window.padding; }
  /// Of the input's `extent`, what the window at `index`, of this `size`, holds.
  __device__ Span under(int index, int size, int extent) const {
    return {std::max(start_of(index), 0), std::min(start_of(index) + size, extent)};
  }
  /// Of the output's `extent`, those whose window holds `index`.
  __device__ Span over(int index, int size, int extent) const {
    const auto stride = static_cast<unsigned>(window.stride);
    const unsigned padded = index + window.padding + stride;
    return {static_cast<int>(std::max(static_cast<int>(padded) - size, 0) / stride),
            std::min(static_cast<int>(padded / stride), extent)};
  }
  /// A winner, at the input's `row` and `column`, of the window at the output's `y` and `x`.
  __device__ unsigned code(int row, int column, int y, int x) const {
    return ((row - start_of(y)) * window.width) + column - start_of(x);
  }
};

/// A byte for each channel of a group, the first lowest.
using Winners = std::uint64_t;

__device__ Winners load_winners(const std::uint8_t* all, GroupPlace at) {
  const std::uint8_t* from = all + at.first;
  if (at.available >= group_channels && starts_pack<group_channels>(from)) {
    return *reinterpret_cast<const Winners*>(from);
  }
  Winners winners = 0;
#pragma unroll 1
  for (int k = 0; k < group_channels && k < at.available; ++k) winners |= Winners{from[k]} << 8 * k;
  return winners;
}

/// Takes in the `values` at one place of a window, whose winner's code is `code`.
template <bool Averages>
__device__ void gather(const Group& values, float code, Group& result, Group& winner) {
  for (int k = 0; k < group_channels; ++k) {
    if (Averages) {
      result[k] += values[k];
    } else if (values[k] > result[k] || isnan(values[k])) {
      result[k] = values[k];
      winner[k] = code;
    }
  }
}

template <bool Averages, class Access>
__global__ void pool_kernel(Access access, Pool pool) {
  pool.output.for_each_line([&](std::int64_t sample, int y) {
    const Span rows = pool.under(y, pool.window.height, pool.input.height);
    pool.output.for_each_group([&](int x, int channel) {
      const Span columns = pool.under(x, pool.window.width, pool.input.width);
      Group result;
      Group winner;
      for (int k = 0; k < group_channels; ++k) {
        result[k] = Averages ? 0 : -INFINITY;
        winner[k] = static_cast<float>(pool.code(rows.first, columns.first, y, x));
      }
#pragma unroll 1
      for (int row = rows.first; row < rows.end; ++row) {
#pragma unroll 1
        for (int column = columns.first; column < columns.end; ++column) {
          const Group values =
              access.read(pool.input.data, pool.input.place(sample, row, column, channel));
          const auto code = static_cast<float>(pool.code(row, column, y, x));
          gather<Averages>(values, code, result, winner);
        }
      }
      for (int k = 0; k < group_channels && Averages; ++k) result[k] /= pool.area();
      const GroupPlace place = pool.output.place(sample, y, x, channel);
      access.write(pool.output.data, place, result);
      if (Averages || pool.winners == nullptr) return;
      store_up_to(pool.winners + place.first, place.available, winner);
    });
  });
}

template <bool Averages, class Access>
__global__ void pool_gradient_kernel(Access access, Pool pool) {
  pool.input.for_each_line([&](std::int64_t sample, int row) {
    const Span rows = pool.over(row, pool.window.height, pool.output.height);
    pool.input.for_each_group([&](int column, int channel) {
      const Span columns = pool.over(column, pool.window.width, pool.output.width);
      Group sum{};
#pragma unroll 1
      for (int y = rows.first; y < rows.end; ++y) {
#pragma unroll 1
        for (int x = columns.first; x < columns.end; ++x) {
          const GroupPlace place = pool.output.place(sample, y, x, channel);
          auto held = access.fetch(pool.output.data, place);
          const Winners others = Averages
                                     ? 0
                                     : load_winners(pool.winners, place) ^
                                           (pool.code(row, column, y, x) * 0x0101010101010101U);
          const Group gradient = held.values();
          for (int k = 0; k < group_channels; ++k) {
            if ((others & (Winners{UINT8_MAX} << 8 * k)) == 0) sum[k] += gradient[k];
          }
        }
      }
      for (int k = 0; k < group_channels && Averages; ++k) sum[k] /= pool.area();
      access.write(pool.input.data, pool.input.place(sample, row, column, channel), sum);
    });
  });
}

enum class Pass : std::uint8_t { forward, backward };

template <bool Averages>
void run_pool(const LaunchContext& context, Pass pass, const TensorView& input, const Pool& pool) {
  if (std::max(input.shape[1], input.shape[2] * input.shape[3]) >= 1 << 30) {
    throw Error("pooling on a GPU takes fewer than 2^30 values in a row of an image");
  }
  const bool forward = pass == Pass::forward;
  const Images& written = forward ? pool.output : pool.input;
  constexpr unsigned threads = 128;
  with_groups(input, [&]<class Access>(Access access) {
    void (*kernel)(Access, Pool) = pool_gradient_kernel<Averages, Access>;
    if (forward) kernel = pool_kernel<Averages, Access>;
    launch(
        forward ? "pool" : "pool_gradient", kernel,
        static_cast<unsigned>(std::min<std::int64_t>(written.samples * written.height, INT32_MAX)),
        threads, context.stream, access, pool);
  });
}

}  // namespace

void run(const LaunchContext& context, const ops::MaxPool& op) {
  run_pool<false>(context, Pass::forward, op.input,
                  {Images(op.input), Images(op.output), op.winners.as<std::uint8_t>(), op.window});
}

void run(const LaunchContext& context, const ops::MaxPoolGradient& op) {
  run_pool<false>(context, Pass::backward, op.input_gradient,
                  {Images(op.input_gradient), Images(op.output_gradient),
                   op.winners.as<std::uint8_t>(), op.window});
}

void run(const LaunchContext& context, const ops::AveragePool& op) {
  run_pool<true>(context, Pass::forward, op.input,
                 {Images(op.input), Images(op.output), nullptr, op.window});
}

void run(const LaunchContext& context, const ops::AveragePoolGradient& op) {
  run_pool<true>(context, Pass::backward, op.input_gradient,
                 {Images(op.input_gradient), Images(op.output_gradient), nullptr, op.window});
}

}  // namespace millrace::cuda
