#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include <millrace/datasets/block_store.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// How one block's content is made: a range of an object, an unpacked shard, a row group's column.
struct BlockRecipe {
  /// The same in every process, and for no other content.
  std::string key;
  /// An estimate.
  std::int64_t bytes = 0;
  /// What `produce` reads from the store.
  std::int64_t stored_bytes = 0;
  /// Writes the whole content. It may be called on any thread, and more than once.
  std::function<void(const ByteSink&)> produce;
  /// Reads a part of the content without making all of it; empty where that cannot be done.
  std::function<void(std::int64_t offset, std::span<std::byte> into)> read_part;
  /// What messages call it, such as its shard's name.
  std::string name;
};

/// Blocks in the disk cache that a host's processes share. What was used longest ago goes first,
/// and `prefetch` counts as a use.
class CachedBlocks : public BlockStore {
 public:
  /// Waits for a block that is on its way. Of one that nobody has asked for, it reads only this
  /// part if it can.
  virtual void read(std::int64_t block, std::int64_t offset, std::span<std::byte> into) const = 0;
};

/// `recipe_of` is called on any thread, until the result is destroyed.
std::unique_ptr<CachedBlocks> cache_blocks(std::function<BlockRecipe(std::int64_t block)> recipe_of,
                                           std::int64_t capacity, bool is_remote);

}  // namespace millrace::detail
