#pragma once

// Where a read is dear, as from an object store or a compressed shard, samples come in blocks.

#include <cstdint>

namespace millrace {

/// The disk that fetched and unpacked blocks may take on a host, unless the user says otherwise.
inline constexpr std::int64_t default_shard_cache_bytes = std::int64_t{20} << 30U;

/// What a store has done in this process so far.
struct StoreTraffic {
  /// Of blocks and single samples, as they came from the store.
  std::int64_t bytes = 0;
  /// The time in which at least one fetch was under way.
  double fetching_seconds = 0;
  /// Summed over the threads that waited in `Dataset::get`.
  double waiting_seconds = 0;
};

/// The blocks of one data set. Many threads call it at once.
class BlockStore {
 public:
  virtual ~BlockStore() = default;

  /// About what the block takes in the cache. It depends on the data alone.
  virtual std::int64_t block_bytes(std::int64_t block) const = 0;
  /// Of the cache; 0 if the samples are read in place.
  virtual std::int64_t capacity() const { return 0; }
  /// Whether blocks come over the network, and are not just unpacked.
  virtual bool is_remote() const { return false; }
  /// Whether one of its samples can be fetched without the others.
  virtual bool has_parts(std::int64_t /*block*/) const { return false; }
  /// Has the block brought into the cache, after those that were asked for before. It neither waits
  /// nor throws: a failure is met again by whoever reads the block.
  virtual void prefetch(std::int64_t /*block*/) const {}
  virtual StoreTraffic traffic() const { return {}; }
};

struct BlockPlace {
  /// It lives as long as the data set. Null if there are no blocks.
  const BlockStore* store = nullptr;
  /// From 0.
  std::int64_t block = 0;
  /// Equal for one sample of one stored file, through whichever data set; 0 if that is not known.
  std::uint64_t origin = 0;
};

}  // namespace millrace
