#include <millrace/devices/cuda/kernels/general_kernels.hpp>
#include <millrace/devices/cuda/kernels/packs.cuh>

namespace millrace::cuda {
namespace {

using Words = Pack<std::uint32_t, 4>;
constexpr int word_bytes = sizeof(std::uint32_t);
constexpr int pack_bytes = sizeof(Words);

struct GatherRows {
  /// 0 in the padding, and past the sample's end.
  __device__ std::uint32_t byte_of(const ops::Pick& pick, std::int64_t at) const {
    if (at >= bytes) return 0;
    const std::int64_t pixel = at / pixel_bytes;
    const std::int64_t source = pick.source_of(pixel / width, pixel % width, height, width);
    if (source < 0) return 0;
    return all_inputs[(pick.sample * bytes) + (source * pixel_bytes) + (at % pixel_bytes)];
  }

  const ops::Pick* picks;
  const std::uint8_t* all_inputs;
  const std::uint32_t* all_targets;
  std::uint8_t* inputs;
  std::uint32_t* targets;
  std::uint64_t* keys;
  std::int64_t rows, height, width, pixel_bytes;
  std::int64_t bytes, target_words;  // of one sample
};

/// A thread for each pack of each row. The row's first one also moves its target and its key.
__global__ void gather_kernel(GatherRows op) {
  const std::int64_t packs = divide_up(op.bytes, pack_bytes);
  for (std::int64_t task = thread_in_grid(); task < op.rows * packs; task += grid_threads()) {
    const std::int64_t row = task / packs;
    const std::int64_t pack = task - (row * packs);
    const std::int64_t first = pack * pack_bytes;
    const ops::Pick pick = op.picks[row];
    if (pack == 0) {
      op.keys[row] = pick.key;
      for (std::int64_t k = 0; k < op.target_words; ++k) {
        op.targets[(row * op.target_words) + k] =
            op.all_targets[(pick.sample * op.target_words) + k];
      }
    }
    if (op.bytes % pack_bytes != 0) {
      for (std::int64_t at = first; at < first + pack_bytes && at < op.bytes; ++at) {
        op.inputs[(row * op.bytes) + at] = static_cast<std::uint8_t>(op.byte_of(pick, at));
      }
      continue;
    }
    Words words{};
    if (pick.is_plain()) {
      words = reinterpret_cast<const Words*>(op.all_inputs)[(pick.sample * packs) + pack];
    } else {
#pragma unroll
      for (int k = 0; k < pack_bytes; ++k) {
        words.elements[k / word_bytes] |= op.byte_of(pick, first + k) << (k % word_bytes * 8U);
      }
    }
    reinterpret_cast<Words*>(op.inputs)[task] = words;
  }
}

}  // namespace

void run(const LaunchContext& context, const ops::Gather& op) {
  const Shape& shape = op.all_inputs.shape;
  const auto pixel_bytes = shape[3] * static_cast<std::int64_t>(size_of(op.all_inputs.type));
  const GatherRows rows{.picks = op.picks.as<ops::Pick>(),
                        .all_inputs = op.all_inputs.as<std::uint8_t>(),
                        .all_targets = op.all_targets.as<std::uint32_t>(),
                        .inputs = op.inputs.as<std::uint8_t>(),
                        .targets = op.targets.as<std::uint32_t>(),
                        .keys = op.keys.as<std::uint64_t>(),
                        .rows = op.picks.shape[0],
                        .height = shape[1],
                        .width = shape[2],
                        .pixel_bytes = pixel_bytes,
                        .bytes = shape[1] * shape[2] * pixel_bytes,
                        .target_words = op.all_targets.elements() / shape[0]};
  const std::int64_t tasks = rows.rows * divide_up(rows.bytes, pack_bytes);
  launch("gather", gather_kernel, blocks_for(context, divide_up(tasks, block_threads)),
         block_threads, context.stream, rows);
}

}  // namespace millrace::cuda
