#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>
#include <utility>

#include <millrace/models/detail/layout.hpp>

namespace millrace::detail {
namespace {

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
  const auto takes_runs = [](const Layout::Group& group) {
    return group.optimizer->is_elementwise || group.optimizer->takes_matrices;
  };
  const bool updates_early = buckets.size() > 1 && std::ranges::all_of(layout.groups, takes_runs) &&
                             !needs_gradient_norm(training);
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

void cut_pieces(const Layout& layout, Layout::Update& update) {
  for (std::size_t i = 0; i < layout.groups.size(); ++i) {
    const Layout::Group& group = layout.groups[i];
    Layout::Piece piece{group.within(update), i};
    if (piece.elements == 0) continue;
    for (const int member : group.members) {
      const Layout::Place& place = layout.places[member];
      if (!group.optimizer->takes_matrices || !piece.holds(place.offset)) continue;
      piece.matrices.push_back(
          {place.offset - piece.offset, place.shape[0], place.shape.elements() / place.shape[0]});
    }
    update.pieces.push_back(std::move(piece));
  }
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
  const auto append = [&](int parameter) {
    places[parameter].offset = end;
    end += (places[parameter].shape.elements() + alignment - 1) / alignment * alignment;
  };
  std::vector<int> frozen;
  for (int i = 0; i < std::ssize(entries); ++i) {
    places.push_back(
        {0, device_shape(entries[i]), entries[i].kind, is_frozen(training, entries[i].name)});
    if (places[i].frozen) {
      frozen.push_back(i);
    } else if (entries[i].kind == ParameterKind::statistic) {
      append(i);
    }
  }
  statistics.elements = end - statistics.offset;
  trained_end = end = metrics().elements;

  std::vector<int> order;
  for (const TrainedGroup& group : trained_groups(training)) {
    std::ranges::for_each(group.members, append);
    groups.push_back({{trained_end, end - trained_end}, group});
    order.insert(order.end(), group.members.begin(), group.members.end());
    trained_end = end;
  }
  std::ranges::for_each(frozen, append);
  // Shared statistics are summed all through backward, in the device's one queue of collectives.
  // The next of those sums would wait behind a bucket, and backward with it.
  const bool overlaps = has_peers && !training.shares_statistics;
  buckets = cut_buckets(*this, order,
                        overlaps ? training.bucket_bytes : std::numeric_limits<std::size_t>::max());
  if (!buckets.empty()) plan_exchange(*this, training);  // a generator trains nothing
  for (Update& update : updates) cut_pieces(*this, update);
}

}  // namespace millrace::detail
