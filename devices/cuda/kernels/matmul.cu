#include <millrace/devices/cuda/kernels/packs.cuh>

// What a matmul falls back on when cuBLASLt has no algorithm for it.

namespace millrace::cuda {
namespace {

constexpr int tile = 16;
static_assert(tile * tile == block_threads);

template <class T>
struct Factor {
  Factor(const TensorView& view, bool is_transposed, const Matmul::Strides& strides)
      : elements(view.as<T>()),
        rows(view.shape[is_transposed ? 1 : 0]),
        columns(view.shape[is_transposed ? 0 : 1]),
        pitch(strides.pitch(view)),
        batch_stride(strides.batch),
        transposed(is_transposed) {}

  /// 0 outside the matrix.
  __device__ float at(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    if (row >= rows || column >= columns) return 0;
    return widen(elements[(batch * batch_stride) +
                          (transposed ? (column * pitch) + row : (row * pitch) + column)]);
  }

  const T* elements;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t pitch;
  std::int64_t batch_stride;
  bool transposed;
};

template <class In, class Out>
__global__ void matmul_kernel(Factor<In> left, Factor<In> right, const Out* bias, Out* output,
                              Matmul::Strides strides, std::int64_t batches, bool relu,
                              bool accumulate) {
  __shared__ float left_tile[tile][tile];
  __shared__ float right_tile[tile][tile];
  const int y = thread_in_block() / tile;
  const int x = thread_in_block() % tile;
  const std::int64_t across = divide_up(right.columns, tile);
  const std::int64_t tiles = across * divide_up(left.rows, tile);

  for (std::int64_t index = blockIdx.x; index < batches * tiles; index += gridDim.x) {
    const std::int64_t batch = index / tiles;
    const std::int64_t row = (index % tiles / across * tile) + y;
    const std::int64_t column = (index % across * tile) + x;
    float sum = 0;
    for (std::int64_t depth = 0; depth < left.columns; depth += tile) {
      left_tile[y][x] = left.at(batch, row, depth + x);
      right_tile[y][x] = right.at(batch, depth + y, column);
      __syncthreads();
      for (int k = 0; k < tile; ++k) sum = fmaf(left_tile[y][k], right_tile[k][x], sum);
      __syncthreads();
    }
    if (row >= left.rows || column >= right.columns) continue;
    Out& result = output[(batch * strides.batch) + (row * strides.row) + column];
    if (bias != nullptr) sum += widen(bias[column]);
    if (accumulate) sum += widen(result);
    result = narrow<Out>(relu && sum < 0 ? 0.0F : sum);
  }
}

template <class T>
__global__ void repeat_row_kernel(const T* row, std::int64_t columns, T* matrix,
                                  std::int64_t count) {
  for (std::int64_t at = thread_in_grid(); at < count; at += grid_threads()) {
    matrix[at] = row[at % columns];
  }
}

template <class T>
__global__ void add_bias_kernel(const float* product, const T* bias, std::int64_t columns,
                                T* output, std::int64_t count, bool relu) {
  for (std::int64_t at = thread_in_grid(); at < count; at += grid_threads()) {
    const float sum = product[at] + widen(bias[at % columns]);
    output[at] = narrow<T>(relu && sum < 0 ? 0.0F : sum);
  }
}

template <class In, class Out>
void multiply(const LaunchContext& context, const Matmul& op) {
  const std::int64_t tiles = divide_up(op.rows(), tile) * divide_up(op.columns(), tile);
  launch("matmul", matmul_kernel<In, Out>, blocks_for(context, op.batches * tiles), block_threads,
         context.stream, Factor<In>(op.left, op.left_transposed, op.strides[0]),
         Factor<In>(op.right, op.right_transposed, op.strides[1]), op.bias.as<const Out>(),
         op.output.as<Out>(), Matmul::Strides{op.strides[2].pitch(op.output), op.strides[2].batch},
         op.batches, op.activation == ops::Activation::relu, op.accumulate);
}

}  // namespace

void run(const LaunchContext& context, const Matmul& op) {
  with_real_type(op.left.type, [&]<class T>(T) {
    if (op.output.type == DType::f32) {
      multiply<T, float>(context, op);
    } else {
      multiply<T, T>(context, op);
    }
  });
}

void run(const LaunchContext& context, const AddBias& op) {
  const std::int64_t count = op.output.elements();
  with_real_type(op.output.type, [&]<class T>(T) {
    launch("add_bias", add_bias_kernel<T>, blocks_for(context, divide_up(count, block_threads)),
           block_threads, context.stream, op.product.as<const float>(), op.bias.as<const T>(),
           op.bias.elements(), op.output.as<T>(), count, op.activation == ops::Activation::relu);
  });
}

void run(const LaunchContext& context, const RepeatRow& op) {
  const std::int64_t count = op.matrix.elements();
  with_real_type(op.row.type, [&]<class T>(T) {
    launch("repeat_row", repeat_row_kernel<T>, blocks_for(context, divide_up(count, block_threads)),
           block_threads, context.stream, op.row.as<const T>(), op.row.elements(),
           op.matrix.as<T>(), count);
  });
}

}  // namespace millrace::cuda
