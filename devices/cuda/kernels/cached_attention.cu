#include <cfloat>
#include <cmath>

#include <millrace/devices/cuda/kernels/sequence_kernels.hpp>
#include <millrace/devices/cuda/kernels/warp_rows.cuh>

// A block takes one query, one head and a strip of its features. Its teams share out the keys, each
// with a running softmax. A few queries would leave most of the GPU idle, so their keys are also
// cut into slices, which a second launch joins.

namespace millrace::cuda {
namespace {

constexpr int key_team = 8;
constexpr int key_teams = block_threads / key_team;
constexpr int feature_pack = 8;
constexpr int strip_features = key_team * feature_pack;

/// A softmax over some of the keys, before its division.
struct PartialAttention {
  float largest;
  float total;
  float values[strip_features];
};

/// Where a strip of the output lies.
struct HeadStrip {
  std::int64_t query, head, key_head, feature;
};

template <class T>
struct CacheView {
  __host__ __device__ std::int64_t strips() const {
    return length * heads * divide_up(head_size, strip_features);
  }

  __device__ HeadStrip strip(std::int64_t index) const {
    const std::int64_t across = divide_up(head_size, strip_features);
    const std::int64_t head = index / across % heads;
    return {index / across / heads, head, head * key_heads / heads,
            index % across * strip_features};
  }

  /// Part 0 is the query, 1 the key and 2 the value. For those two, `head` is a key head.
  __device__ const T* projected(int part, std::int64_t head, std::int64_t query) const {
    const std::int64_t first = part == 0 ? 0 : heads + ((part - 1) * key_heads);
    return projections + (((query * (heads + (2 * key_heads))) + first + head) * head_size);
  }
  __device__ T* cached(int part, std::int64_t head, std::int64_t place) const {
    return cache + ((((((part - 1) * key_heads) + head) * context) + place) * head_size);
  }
  /// New keys and values are not read from the cache, which other blocks are still writing.
  __device__ Floats<feature_pack> read(int part, std::int64_t head, std::int64_t place,
                                       std::int64_t feature) const {
    const T* row =
        place < position ? cached(part, head, place) : projected(part, head, place - position);
    return load_up_to<feature_pack>(row + feature, head_size - feature);
  }

  __device__ void write_output(const HeadStrip& at, int offset, float value) const {
    if (at.feature + offset >= head_size) return;
    output[(((at.query * heads) + at.head) * head_size) + at.feature + offset] = narrow<T>(value);
  }

  const T* projections;
  T* cache;
  T* output;
  std::int64_t length, heads, key_heads, head_size, context, position;
  float scale;
};

template <class T>
__device__ float score_of(const CacheView<T>& op, const HeadStrip& at, std::int64_t place,
                          bool is_visible) {
  float sum = 0;
  for (std::int64_t feature = thread_in_block() % key_team * feature_pack;
       is_visible && feature < op.head_size; feature += strip_features) {
    const auto query = op.read(0, at.head, op.position + at.query, feature);
    const auto key = op.read(1, at.key_head, place, feature);
    for (int k = 0; k < feature_pack; ++k) sum += query[k] * key[k];
  }
  return team_sum<key_team>(sum) * op.scale;
}

template <class T>
__global__ void cached_attention_kernel(CacheView<T> op, std::int64_t slices,
                                        PartialAttention* parts) {
  __shared__ float of_team[key_teams][strip_features];
  const int team = thread_in_block() / key_team;
  const int offset = thread_in_block() % key_team * feature_pack;
  for (std::int64_t task = blockIdx.x; task < op.strips() * slices; task += gridDim.x) {
    const HeadStrip at = op.strip(task / slices);
    const std::int64_t own_place = op.position + at.query;
    const std::int64_t feature = at.feature + offset;
    const bool is_first_of_group = at.head * op.key_heads == at.key_head * op.heads;
    if (is_first_of_group && task % slices == 0 && team < 2 && feature < op.head_size) {
      store_up_to(op.cached(1 + team, at.key_head, own_place) + feature, op.head_size - feature,
                  op.read(1 + team, at.key_head, own_place, feature));
    }

    float largest = -FLT_MAX;
    float total = 0;
    Floats<feature_pack> sums{};
    for (std::int64_t first = task % slices * key_teams; first <= own_place;
         first += slices * key_teams) {
      const std::int64_t place = first + team;
      const bool is_visible = place <= own_place;
      Floats<feature_pack> values{};
      if (is_visible && feature < op.head_size) values = op.read(2, at.key_head, place, feature);
      const float score = score_of(op, at, place, is_visible);
      if (!is_visible) continue;
      const float before = largest;
      largest = fmaxf(largest, score);
      const float decay = expf(before - largest);
      const float weight = expf(score - largest);
      total = (total * decay) + weight;
      for (int k = 0; k < feature_pack; ++k) sums[k] = (sums[k] * decay) + (weight * values[k]);
    }

    const float overall = team_max<block_threads>(largest);
    const float share = expf(largest - overall);
    for (int k = 0; k < feature_pack; ++k) of_team[team][offset + k] = sums[k] * share;
    total = team_sum<block_threads>(offset == 0 ? total * share : 0.0F);  // a barrier too
    if (thread_in_block() >= strip_features) continue;
    float sum = 0;
    for (const auto& part : of_team) sum += part[thread_in_block()];
    if (slices == 1) {
      op.write_output(at, thread_in_block(), sum / total);
      continue;
    }
    parts[task].values[thread_in_block()] = sum;
    if (thread_in_block() == 0) {
      parts[task].largest = overall;
      parts[task].total = total;
    }
  }
}

/// A block for each strip, with a thread for each of its features.
template <class T>
__global__ void join_attention_kernel(CacheView<T> op, std::int64_t slices,
                                      const PartialAttention* parts) {
  parts += blockIdx.x * slices;
  float largest = -FLT_MAX;
  for (std::int64_t k = 0; k < slices; ++k) largest = fmaxf(largest, parts[k].largest);
  float total = 0;
  float sum = 0;
  for (std::int64_t k = 0; k < slices; ++k) {
    const float share = expf(parts[k].largest - largest);
    total += parts[k].total * share;
    sum += parts[k].values[thread_in_block()] * share;
  }
  op.write_output(op.strip(blockIdx.x), thread_in_block(), sum / total);
}

}  // namespace

void run(const LaunchContext& context, const ops::CachedAttention& op) {
  constexpr std::int64_t enough_tasks = 528;
  constexpr std::int64_t least_keys = 64;
  static_assert(enough_tasks * sizeof(PartialAttention) <= LaunchContext::scratch_bytes);
  const Shape& shape = op.output.shape;
  with_real_type(op.output.type, [&]<class T>(T) {
    const CacheView<T> view{op.projections.as<T>(),
                            op.cache.as<T>(),
                            op.output.as<T>(),
                            shape[0],
                            shape[1],
                            op.cache.shape[1],
                            shape[2],
                            op.cache.shape[2],
                            op.position,
                            1 / std::sqrt(static_cast<float>(shape[2]))};
    const std::int64_t slices = std::max<std::int64_t>(
        1, std::min(enough_tasks / view.strips(), (op.position + shape[0]) / least_keys));
    auto* parts = static_cast<PartialAttention*>(context.scratch);
    launch("cached_attention", cached_attention_kernel<T>,
           blocks_for(context, view.strips() * slices), block_threads, context.stream, view, slices,
           parts);
    if (slices == 1) return;
    launch("join_attention", join_attention_kernel<T>, static_cast<unsigned>(view.strips()),
           strip_features, context.stream, view, slices, parts);
  });
}

}  // namespace millrace::cuda
