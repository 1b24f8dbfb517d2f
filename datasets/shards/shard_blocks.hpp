#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <millrace/datasets/store/cached_blocks.hpp>

namespace millrace::detail {

/// A tar or a zip, as it is stored.
struct StoredShard {
  ObjectPtr object;
  bool is_compressed = false;
  /// Of all its content.
  std::int64_t bytes = 0;
};

/// The blocks of one split: runs of adjacent samples, or whole compressed shards. Plain local ones
/// are read in place, and the others through the cache.
class ShardBlocks final : public BlockStore {
 public:
  /// `split_bytes` decides the length of a run. Throws `InputError` for a compressed shard that is
  /// larger than the cache.
  ShardBlocks(std::vector<StoredShard> shards, std::int64_t split_bytes, std::int64_t cache_bytes);

  /// Returns the block of the sample in these bytes. Samples come by shard, and then by `start`.
  /// Nothing is added once other threads read.
  std::int64_t add(std::size_t shard, std::int64_t start, std::int64_t end);

  std::size_t shard_of(std::int64_t block) const { return blocks_[block].shard; }
  const Object& object_of(std::int64_t block) const { return *shards_[shard_of(block)].object; }
  /// `offset` is within the shard's content.
  void read(std::int64_t block, std::int64_t offset, std::span<std::byte> into) const;

  BlockPlace place_of(std::int64_t block, std::int64_t offset) const {
    return {this, block, origins_[shard_of(block)] + offset};
  }

  std::int64_t block_bytes(std::int64_t block) const override;
  bool has_parts(std::int64_t block) const override {
    return !shards_[shard_of(block)].is_compressed;
  }
  std::int64_t capacity() const override { return cached_ ? cached_->capacity() : 0; }
  bool is_remote() const override { return cached_ && cached_->is_remote(); }
  void prefetch(std::int64_t block) const override;
  StoreTraffic traffic() const override { return cached_ ? cached_->traffic() : StoreTraffic(); }

 private:
  struct Block {
    std::size_t shard;
    std::int64_t start, end;
  };

  BlockRecipe recipe_of(std::int64_t block) const;

  std::vector<StoredShard> shards_;
  std::vector<std::uint64_t> origins_;
  std::int64_t run_bytes_;
  std::vector<Block> blocks_;
  /// Null if all shards are read in place. Its threads use the members above.
  std::unique_ptr<CachedBlocks> cached_;
};

/// Throws `InputError` if a compressed tar of at least `bytes` cannot be unpacked into the cache.
void require_room_to_unpack(const Object& tar, std::int64_t bytes, std::int64_t cache_bytes);

}  // namespace millrace::detail
