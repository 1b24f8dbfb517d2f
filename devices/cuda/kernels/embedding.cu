#include <cmath>
#include <utility>

#include <millrace/devices/cuda/kernels/sequence_kernels.hpp>
#include <millrace/devices/cuda/kernels/warp_rows.cuh>

// The gradient sorts the tokens by id and then by place, so that each row of the table is summed in
// one order. A common id's rows are first summed in runs, so that no thread walks through them all.

namespace millrace::cuda {
namespace {

template <class T>
struct Lookup {
  const std::int32_t* ids;
  const T* table;
  const T* positions;  // from the first one on
  T* output;
  std::int64_t rows, length, tokens, width;
};

template <class T>
__global__ void embedding_kernel(Lookup<T> op) {
  constexpr int n = pack_width<T>;
  for_each_warp_row(op.rows, [&](std::int64_t row) {
    const std::int64_t id = op.ids[row];
    const std::int64_t place = row % op.length;
    for_each_lane_pack<n>(op.width, [&](std::int64_t column, std::int64_t available) {
      Floats<n> values;
      for (float& value : values.elements) value = NAN;
      if (id >= 0 && id < op.tokens) {
        values = load_up_to<n>(op.table + (id * op.width) + column, available);
      }
      if (op.positions != nullptr) {
        add_to(values, load_up_to<n>(op.positions + (place * op.width) + column, available));
      }
      store_up_to(op.output + (row * op.width) + column, available, values);
    });
  });
}

/// An id above its token's place. No two are equal, and negative ids come last.
using TokenKey = std::uint64_t;
constexpr unsigned place_bits = 32;
constexpr TokenKey place_mask = (TokenKey{1} << place_bits) - 1;
constexpr std::int64_t run_tokens = 64;

/// How many of the sorted `keys` from `begin` to `end` are less than `key`.
__device__ std::int64_t count_below(const TokenKey* keys, std::int64_t begin, std::int64_t end,
                                    TokenKey key) {
  std::int64_t low = begin;
  while (low < end) {
    const std::int64_t middle = (low + end) / 2;
    if (keys[middle] < key) {
      low = middle + 1;
    } else {
      end = middle;
    }
  }
  return low - begin;
}

/// Each block sorts as many keys as it has threads.
__global__ void sort_tiles_kernel(const std::int32_t* ids, std::int64_t count, TokenKey* keys) {
  __shared__ TokenKey tile[block_threads];
  const std::int64_t at = thread_in_grid();
  const std::int64_t first = at - thread_in_block();
  TokenKey key = 0;
  if (at < count) key = (TokenKey{static_cast<std::uint32_t>(ids[at])} << place_bits) + at;
  tile[thread_in_block()] = key;
  __syncthreads();
  if (at >= count) return;
  const auto filled = static_cast<int>(std::min(count - first, std::int64_t{block_threads}));
  int rank = 0;
  for (int other = 0; other < filled; ++other) rank += tile[other] < key ? 1 : 0;
  keys[first + rank] = key;
}

/// Merges neighbouring sorted runs of `span` keys, which is a power of two.
__global__ void merge_keys_kernel(const TokenKey* keys, std::int64_t count, std::int64_t span,
                                  TokenKey* merged) {
  const std::int64_t at = thread_in_grid();
  if (at >= count) return;
  const std::int64_t other = (at & -span) ^ span;
  const std::int64_t below = count_below(keys, other, std::min(other + span, count), keys[at]);
  merged[(at & ~span) + below] = keys[at];
}

__global__ void id_starts_kernel(const TokenKey* keys, std::int64_t count, std::int64_t tokens,
                                 std::int64_t* starts) {
  for (std::int64_t id = thread_in_grid(); id <= tokens; id += grid_threads()) {
    starts[id] = count_below(keys, 0, count, static_cast<TokenKey>(id) << place_bits);
  }
}

template <class T>
struct SortedRows {
  static constexpr int n = pack_width<T>;

  __device__ Floats<n> read(std::int64_t rank, std::int64_t column) const {
    const auto row = static_cast<std::int64_t>(keys[rank] & place_mask);
    return load_up_to<n>(matrix + (row * width) + column, width - column);
  }

  /// Calls `body(row, column)` for this thread's packs of a matrix as wide as ours.
  template <class Body>
  __device__ void for_each_pack(std::int64_t rows, Body body) const {
    const std::int64_t packs = divide_up(width, n);
    for (std::int64_t at = thread_in_grid(); at < rows * packs; at += grid_threads()) {
      body(at / packs, at % packs * n);
    }
  }

  unsigned blocks(const LaunchContext& context, std::int64_t rows) const {
    return blocks_for(context, divide_up(rows * divide_up(width, n), block_threads));
  }

  const TokenKey* keys;
  const T* matrix;
  std::int64_t width;
  float* run_sums;  // [count / run_tokens, width], for the runs that have a single id
};

template <class T>
__global__ void run_sums_kernel(SortedRows<T> rows, std::int64_t runs) {
  rows.for_each_pack(runs, [&](std::int64_t index, std::int64_t column) {
    const std::int64_t first = index * run_tokens;
    if ((rows.keys[first] ^ rows.keys[first + run_tokens - 1]) > place_mask) return;
    Floats<pack_width<T>> sum{};
    for (std::int64_t k = 0; k < run_tokens; ++k) add_to(sum, rows.read(first + k, column));
    store_up_to(rows.run_sums + (index * rows.width) + column, rows.width - column, sum);
  });
}

template <class T>
__global__ void id_sums_kernel(SortedRows<T> rows, const std::int64_t* starts, std::int64_t tokens,
                               float* table, bool accumulate) {
  constexpr int n = pack_width<T>;
  rows.for_each_pack(tokens, [&](std::int64_t id, std::int64_t column) {
    const std::int64_t end = starts[id + 1];
    const std::int64_t available = rows.width - column;
    if (accumulate && starts[id] == end) return;
    Floats<n> sum{};
    for (std::int64_t rank = starts[id]; rank < end;) {
      if (rank % run_tokens == 0 && rank + run_tokens <= end) {
        const float* sums = rows.run_sums + (rank / run_tokens * rows.width);
        add_to(sum, load_up_to<n>(sums + column, available));
        rank += run_tokens;
      } else {
        add_to(sum, rows.read(rank++, column));
      }
    }
    float* result = table + (id * rows.width) + column;
    if (accumulate) add_to(sum, load_up_to<n>(result, available));
    store_up_to(result, available, sum);
  });
}

/// Returns whichever of the two arrays ends up with the sorted keys.
const TokenKey* sort_tokens(const LaunchContext& context, const TensorView& ids, TokenKey* keys,
                            TokenKey* spare) {
  const std::int64_t count = ids.elements();
  if (std::cmp_greater(count, place_mask)) {
    throw Error("embedding_gradient: a GPU takes under 2^32 tokens; use a smaller --batch-size");
  }
  const auto tiles = static_cast<unsigned>(divide_up(count, block_threads));
  launch("sort_tiles", sort_tiles_kernel, tiles, block_threads, context.stream,
         ids.as<const std::int32_t>(), count, keys);
  for (std::int64_t span = block_threads; span < count; span *= 2) {
    launch("merge_keys", merge_keys_kernel, tiles, block_threads, context.stream, keys, count, span,
           spare);
    std::swap(keys, spare);
  }
  return keys;
}

/// They come first in the workspace, and leave it aligned.
std::int64_t run_sum_bytes(const SumRowsById& op) {
  const std::int64_t floats = op.ids.elements() / run_tokens * op.table.shape[1];
  return divide_up(floats, pack_width<float>) * 16;
}

}  // namespace

void run(const LaunchContext& context, const ops::Embedding& op) {
  const std::int64_t width = op.table.shape[1];
  with_real_type(op.table.type, [&]<class T>(T) {
    const T* positions =
        op.positions ? op.positions.as<T>() + (op.first_position * width) : nullptr;
    launch("embedding", embedding_kernel<T>, blocks_for_rows(context, op.ids.elements()),
           block_threads, context.stream,
           Lookup<T>{op.ids.as<std::int32_t>(), op.table.as<T>(), positions, op.output.as<T>(),
                     op.ids.elements(), op.ids.shape[1], op.table.shape[0], width});
  });
}

std::size_t workspace_bytes(const SumRowsById& op) {
  return run_sum_bytes(op) + (((2 * op.ids.elements()) + op.table.shape[0] + 1) * sizeof(TokenKey));
}

void run(const LaunchContext& context, const SumRowsById& op, std::byte* workspace) {
  const std::int64_t count = op.ids.elements();
  const std::int64_t tokens = op.table.shape[0];
  auto* room = reinterpret_cast<TokenKey*>(workspace + run_sum_bytes(op));
  auto* starts = reinterpret_cast<std::int64_t*>(room + (2 * count));
  const TokenKey* keys = sort_tokens(context, op.ids, room, room + count);
  launch("id_starts", id_starts_kernel, blocks_for(context, divide_up(tokens + 1, block_threads)),
         block_threads, context.stream, keys, count, tokens, starts);

  with_real_type(op.matrix.type, [&]<class T>(T) {
    const SortedRows<T> rows{keys, op.matrix.as<T>(), op.table.shape[1],
                             reinterpret_cast<float*>(workspace)};
    if (const std::int64_t runs = count / run_tokens; runs > 0) {
      launch("run_sums", run_sums_kernel<T>, rows.blocks(context, runs), block_threads,
             context.stream, rows, runs);
    }
    launch("id_sums", id_sums_kernel<T>, rows.blocks(context, tokens), block_threads,
           context.stream, rows, starts, tokens, op.table.as<float>(), op.accumulate);
  });
}

}  // namespace millrace::cuda
