#include <algorithm>
#include <bit>

#include <millrace/devices/backend/strided_rows.hpp>
#include <millrace/devices/cuda/kernels/general_kernels.hpp>
#include <millrace/devices/cuda/kernels/packs.cuh>

namespace millrace::cuda {
namespace {

/// A thread moves a `Word` at a time, which holds `per_word` elements of `size` bytes.
template <class Word>
__global__ void strided_copy_kernel(backend::StridedRows block, int size, int per_word,
                                    const std::byte* input, std::byte* output) {
  const std::int64_t words = block.width() / per_word;
  for (std::int64_t task = thread_in_grid(); task < block.rows() * words; task += grid_threads()) {
    const std::int64_t row = task / words;
    const auto at = block.offsets(row, (task - (row * words)) * per_word);
    *reinterpret_cast<Word*>(output + (at.second * size)) =
        *reinterpret_cast<const Word*>(input + (at.first * size));
  }
}

/// The most bytes, up to 16, in which every row can be moved.
std::size_t word_bytes(const ops::StridedCopy& op, const backend::StridedRows& block,
                       const std::byte* input, const std::byte* output) {
  const std::size_t size = size_of(op.input.type);
  if (block.steps().first != 1 || block.steps().second != 1) return size;
  std::size_t bits = 16 | reinterpret_cast<std::uintptr_t>(input) |
                     reinterpret_cast<std::uintptr_t>(output) | (block.width() * size);
  // The last axes, which make up a row, do not count.
  for (int axis = 0; axis < op.extents.rank(); ++axis) {
    if (Shape(op.extents.extents().subspan(axis)).elements() <= block.width()) break;
    if (op.extents[axis] > 1) bits |= (op.from.strides.at(axis) | op.to.strides.at(axis)) * size;
  }
  return std::size_t{1} << std::countr_zero(bits);
}

struct AlongAxis {
  AlongAxis(const TensorView& ids, const TensorView& whole)
      : indices(ids.as<const std::int32_t>()),
        outer(ids.shape[0]),
        count(ids.shape[1]),
        inner(ids.shape[2]),
        length(whole.shape[1]) {}

  /// Where the index at `picked` points in the whole tensor, or -1.
  __device__ std::int64_t place_of(std::int64_t picked) const {
    const std::int32_t index = indices[picked];
    if (index < 0 || index >= length) return -1;
    return (((picked / (count * inner) * length) + index) * inner) + (picked % inner);
  }

  const std::int32_t* indices;
  std::int64_t outer, count, inner, length;
};

template <class T>
__global__ void take_along_axis_kernel(AlongAxis job, const T* input, T* output) {
  const std::int64_t all = job.outer * job.count * job.inner;
  for (std::int64_t picked = thread_in_grid(); picked < all; picked += grid_threads()) {
    const std::int64_t at = job.place_of(picked);
    output[picked] = at < 0 ? narrow<T>(NAN) : input[at];
  }
}

/// A thread owns one line along the axis, so it needs no atomic and repeats bit for bit.
template <class T>
__global__ void scatter_add_kernel(AlongAxis job, const T* input, float* sums) {
  for (std::int64_t line = thread_in_grid(); line < job.outer * job.inner; line += grid_threads()) {
    std::int64_t picked = (line / job.inner * job.count * job.inner) + (line % job.inner);
    for (std::int64_t i = 0; i < job.count; ++i, picked += job.inner) {
      const std::int64_t at = job.place_of(picked);
      if (at >= 0) sums[at] += widen(input[picked]);
    }
  }
}

}  // namespace

void run(const LaunchContext& context, const ops::StridedCopy& op) {
  const backend::StridedRows block(op);
  const auto size = static_cast<int>(size_of(op.input.type));
  const std::byte* input = op.input.as<const std::byte>() + (op.from.offset * size);
  std::byte* output = op.output.as<std::byte>() + (op.to.offset * size);
  const auto bytes = static_cast<int>(word_bytes(op, block, input, output));
  constexpr std::array kernels{
      strided_copy_kernel<std::uint8_t>, strided_copy_kernel<std::uint16_t>,
      strided_copy_kernel<std::uint32_t>, strided_copy_kernel<std::uint64_t>,
      strided_copy_kernel<Pack<std::uint32_t, 4>>};
  launch("strided_copy", kernels.at(std::countr_zero(static_cast<unsigned>(bytes))),
         blocks_for_threads(context, op.extents.elements() * size / bytes), block_threads,
         context.stream, block, size, bytes / size, input, output);
}

void run(const LaunchContext& context, const ops::TakeAlongAxis& op) {
  with_real_type(op.input.type, [&]<class T>(T) {
    launch("take_along_axis", take_along_axis_kernel<T>,
           blocks_for_threads(context, op.output.elements()), block_threads, context.stream,
           AlongAxis(op.indices, op.input), op.input.as<const T>(), op.output.as<T>());
  });
}

void run(const LaunchContext& context, const ops::ScatterAdd& op) {
  const AlongAxis job(op.indices, op.sums);
  with_real_type(op.input.type, [&]<class T>(T) {
    launch("scatter_add", scatter_add_kernel<T>, blocks_for_threads(context, job.outer * job.inner),
           block_threads, context.stream, job, op.input.as<const T>(), op.sums.as<float>());
  });
}

}  // namespace millrace::cuda
