#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>
#include <utility>

#include <millrace/models/detail/layout.hpp>

namespace millrace::detail {
namespace {

// The user's groups come first, then the rest, then the frozen parameters.
std::size_t group_of(const Training& training, const std::string& name) {
  const auto matches = [&](const std::string& pattern) { return name_matches(pattern, name); };
  if (std::ranges::any_of(training.frozen, matches)) return training.groups.size() + 1;
  const auto found = std::ranges::find_if(training.groups, [&](const ParameterGroup& group) {
    return std::ranges::any_of(group.patterns, matches);
  });
  return found - training.groups.begin();
}

// `order` lists the trained parameters by offset. Backward finishes the first layers last, and
// nothing hides their all-reduce, so their bucket is small. Each one before it may be twice as
// large, since it has the later ones' part of backward to hide behind.
std::vector<Layout::Bucket> cut_buckets(const Layout& layout, const std::vector<int>& order,
                                        std::size_t bucket_bytes) {
  const auto largest = static_cast<std::int64_t>(bucket_bytes / sizeof(float));
  const std::int64_t smallest = largest / 16;
  std::int64_t limit = smallest;
  std::vector<Layout::Bucket> buckets;
  for (std::size_t i = 0; i < order.size(); ++i) {
    const std::int64_t offset = layout.places[order[i]].offset;
    const std::int64_t end =
        i + 1 < order.size() ? layout.places[order[i + 1]].offset : layout.trained_end;
    const bool goes_back = i > 0 && order[i] < order[i - 1];  // as another group may
    if (goes_back) limit = smallest;
    if (buckets.empty()) {
      buckets.push_back({{offset}});
    } else if (buckets.back().elements >= limit / 2 && end - buckets.back().offset > limit) {
      buckets.push_back({{offset}});
      if (!goes_back) limit = std::min(2 * limit, largest);
    }
    buckets.back().elements = end - buckets.back().offset;
    buckets.back().parameters.push_back(order[i]);
  }
  // A bucket is finished when backward reaches its earliest parameter.
  std::ranges::sort(buckets, std::greater{}, [](const Layout::Bucket& bucket) {
    return std::ranges::min(bucket.parameters);
  });
  return buckets;
}

void plan_exchange(Layout& layout, const Training& training) {
  std::vector<Layout::Bucket>& buckets = layout.buckets;
  const bool updates_early =
      buckets.size() > 1 && training.optimizer.is_elementwise && !needs_gradient_norm(training);
  // A ring sums in an order that depends on the buckets, so those ignore `updates_early`.
  if (buckets.size() > 1 || layout.exchanged != DType::f32) {
    buckets.insert(buckets.begin(), Layout::Bucket{layout.metrics()});
  } else {
    Layout::Bucket& front = *std::ranges::min_element(buckets, {}, &Layout::Bucket::offset);
    front.elements += std::exchange(front.offset, 0);
  }
  if (!updates_early) return layout.updates.push_back({layout.trained(), buckets.size()});
  for (std::size_t i = 1; i < buckets.size(); ++i) layout.updates.push_back({buckets[i], i + 1});
}

}  // namespace

Shape device_shape(const Parameters::Entry& entry) {
  const Shape& shape = entry.shape;
  if (entry.kind == ParameterKind::filter) return {shape[0], shape[2], shape[3], shape[1]};
  if (entry.kind == ParameterKind::transposed) return {shape[1], shape[0]};
  if (entry.kind != ParameterKind::vocabulary) return shape;
  // Tensor cores need rows of whole 16 bytes, and large matmuls run best in whole tiles.
  const std::int64_t multiple = shape[0] > 1024 ? 64 : 8;
  return shape.with(0, (shape[0] + multiple - 1) / multiple * multiple);
}

void drop_padding(std::vector<float>& logits, std::int64_t columns, std::int64_t vocabulary) {
  const std::int64_t rows = std::ssize(logits) / columns;
  for (std::int64_t row = 1; row < rows; ++row) {
    std::memmove(&logits[row * vocabulary], &logits[row * columns], vocabulary * sizeof(float));
  }
  logits.resize(rows * vocabulary);
}

bool needs_gradient_norm(const Training& training) {
  return training.real == DType::f16 || training.clip_norm > 0;
}

Layout::Range Layout::Range::within(const Range& other) const {
  const std::int64_t first = std::max(offset, other.offset);
  const std::int64_t last = std::min(offset + elements, other.offset + other.elements);
  return {first, std::max<std::int64_t>(last - first, 0)};
}

Layout::Layout(const Training& training, bool has_peers)
    : exchanged(has_peers ? training.reduce_type : DType::f32), end(alignment) {
  const auto& entries = training.model.parameters.entries();
  const std::size_t frozen = training.groups.size() + 1;
  const auto append = [&](int parameter) {
    places[parameter].offset = end;
    end += (places[parameter].shape.elements() + alignment - 1) / alignment * alignment;
  };
  std::vector<std::vector<int>> members(frozen + 1);
  for (int i = 0; i < std::ssize(entries); ++i) {
    const std::size_t group = group_of(training, entries[i].name);
    places.push_back({0, device_shape(entries[i]), entries[i].kind, group == frozen});
    if (entries[i].kind == ParameterKind::statistic && group != frozen) {
      append(i);
    } else {
      members[group].push_back(i);
    }
  }
  statistics.elements = end - statistics.offset;
  trained_end = end = metrics().elements;

  std::vector<int> order;
  for (std::size_t group = 0; group <= frozen; ++group) {
    const std::int64_t begin = end;
    std::ranges::for_each(members[group], append);
    if (group == frozen || begin == end) continue;
    const ParameterGroup own =
        group < training.groups.size() ? training.groups[group] : ParameterGroup{};
    groups.push_back(
        {{begin, end - begin},
         static_cast<float>(own.rate_scale),
         static_cast<float>(own.weight_decay.value_or(training.optimizer.weight_decay))});
    order.insert(order.end(), members[group].begin(), members[group].end());
    trained_end = end;
  }
  // Shared statistics are summed all through backward, in the device's one queue of collectives.
  // The next of those sums would wait behind a bucket, and backward with it.
  const bool overlaps = has_peers && !training.shares_statistics;
  buckets = cut_buckets(*this, order,
                        overlaps ? training.bucket_bytes : std::numeric_limits<std::size_t>::max());
  if (!buckets.empty()) plan_exchange(*this, training);  // a generator trains nothing
}

}  // namespace millrace::detail
