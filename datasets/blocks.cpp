#include <algorithm>
#include <unordered_set>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/datasets/blocks.hpp>

namespace millrace {
namespace {

/// Of the cache. As much again is fetched ahead, or has just been read.
constexpr double window_share = 0.4;

}  // namespace

bool BlockTotals::exceeds_cache() const {
  return store != nullptr && store->capacity() > 0 && bytes > store->capacity();
}

std::int64_t BlockTotals::bytes_for(std::int64_t window) const {
  const double share = std::min(static_cast<double>(window) / static_cast<double>(samples), 1.0);
  return std::max(static_cast<std::int64_t>(share * static_cast<double>(bytes)), largest_bytes);
}

std::int64_t BlockTotals::default_window() const {
  if (store == nullptr || store->capacity() == 0) return samples;
  const double share =
      window_share * static_cast<double>(store->capacity()) / static_cast<double>(bytes + 1);
  return std::max<std::int64_t>(
      static_cast<std::int64_t>(std::min(share, 1.0) * static_cast<double>(samples)), 1);
}

std::int64_t BlockTotals::checked_window(std::int64_t window) const {
  if (window <= 0) return default_window();
  const std::int64_t least = std::min(2 * bytes_for(window), bytes);
  if (!exceeds_cache() || window <= default_window() || least <= store->capacity()) return window;
  throw InputError(fmt::format(
      "a --shuffle-window of {} samples would have blocks fetched again and again from a cache of "
      "{}; set --shard-cache to {} or more, or --shuffle-window to {}",
      window, as_size(store->capacity()), as_size(least + (least / 16)), default_window()));
}

const BlockStore* store_of(const Dataset& set) {
  return set.size() > 0 ? set.block_of(0).store : nullptr;
}

BlockTotals block_totals(const Dataset& set) {
  BlockTotals totals{.store = store_of(set)};
  if (totals.store == nullptr) return totals;
  totals.samples = set.size();
  std::vector<bool> is_counted;
  for (std::int64_t index = 0; index < totals.samples; ++index) {
    const std::int64_t block = set.block_of(index).block;
    totals.layout = (totals.layout * 0x100000001b3U) + block;
    if (block >= std::ssize(is_counted)) is_counted.resize((2 * block) + 1);
    if (is_counted[block]) continue;
    is_counted[block] = true;
    const std::int64_t bytes = totals.store->block_bytes(block);
    ++totals.blocks;
    totals.bytes += bytes;
    totals.largest_bytes = std::max(totals.largest_bytes, bytes);
  }
  return totals;
}

const BlockStore* cached_store_of(const Dataset& set) {
  const BlockStore* store = store_of(set);
  return store != nullptr && store->capacity() > 0 ? store : nullptr;
}

std::int64_t samples_at_hand(const Dataset& set) {
  const BlockStore* store = cached_store_of(set);
  if (store == nullptr) return set.size();
  const std::int64_t block = set.block_of(0).block;
  store->prefetch(block);
  std::int64_t count = 1;
  while (count < set.size() && set.block_of(count).block == block) ++count;
  return count;
}

std::int64_t samples_for_digest(const Dataset& set) {
  const BlockStore* store = store_of(set);
  if (store == nullptr) return set.size();
  store->prefetch(set.block_of(0).block);
  return std::min<std::int64_t>(set.size(), 16);
}

std::int64_t shared_samples(const Dataset& set, const Dataset& other) {
  if (store_of(set) == nullptr || store_of(other) == nullptr) return 0;
  std::unordered_set<std::uint64_t> unmatched;
  for (std::int64_t index = 0; index < set.size(); ++index) {
    unmatched.insert(set.block_of(index).origin);
  }
  unmatched.erase(0);
  std::int64_t count = 0;
  for (std::int64_t index = 0; index < other.size(); ++index) {
    count += static_cast<std::int64_t>(unmatched.erase(other.block_of(index).origin));
  }
  return count;
}

}  // namespace millrace
