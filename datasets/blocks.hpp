#pragma once

// What follows from the blocks of a data set.

#include <cstdint>

#include <millrace/datasets/dataset.hpp>

namespace millrace {

/// The blocks that hold a data set's samples.
struct BlockTotals {
  /// Null, with all else 0, if there are none.
  const BlockStore* store = nullptr;
  std::int64_t samples = 0, blocks = 0;
  std::int64_t bytes = 0, largest_bytes = 0;
  /// A digest of which sample is in which block, on which the order in a window depends.
  std::uint64_t layout = 0;

  /// Whether they go through the cache, and it cannot hold them all.
  bool exceeds_cache() const;
  /// What a window of so many samples keeps in the cache.
  std::int64_t bytes_for(std::int64_t window) const;
  /// All samples, or as many as leave the cache room to fetch ahead.
  std::int64_t default_window() const;
  /// `window`, or without one the default. Throws `InputError` if the cache cannot hold it.
  std::int64_t checked_window(std::int64_t window = 0) const;
};

/// Null for a set with no blocks.
const BlockStore* store_of(const Dataset& set);

BlockTotals block_totals(const Dataset& set);

/// The store of a set whose samples go through the cache; else null.
const BlockStore* cached_store_of(const Dataset& set);

/// How many of a set's first samples a check may look at: all, or where reads are dear those of
/// one block, which is then fetched.
std::int64_t samples_at_hand(const Dataset& set);

/// The same for a digest, which must not depend on where and how shards are stored.
std::int64_t samples_for_digest(const Dataset& set);

/// How many of a set's samples are the very samples of `other`, in the same files. It reads none.
std::int64_t shared_samples(const Dataset& set, const Dataset& other);

}  // namespace millrace
