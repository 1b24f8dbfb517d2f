#include <algorithm>
#include <filesystem>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/datasets/shards/shard_blocks.hpp>
#include <millrace/datasets/shards/shard_stream.hpp>
#include <millrace/datasets/store/block_file.hpp>
#include <millrace/datasets/store/block_folder.hpp>

namespace millrace::detail {
namespace {

bool is_read_in_place(const StoredShard& shard) {
  return !shard.is_compressed && !shard.object->is_remote();
}

}  // namespace

ShardBlocks::ShardBlocks(std::vector<StoredShard> shards, std::int64_t split_bytes,
                         std::int64_t cache_bytes)
    : shards_(std::move(shards)),
      run_bytes_(std::clamp<std::int64_t>(split_bytes / 1024, 256 << 10, 8 << 20)) {
  for (const StoredShard& shard : shards_) origins_.push_back(origin_of(*shard.object));
  if (std::ranges::all_of(shards_, is_read_in_place)) return;
  const StoredShard& largest = *std::ranges::max_element(
      shards_, {}, [](const StoredShard& shard) { return shard.is_compressed ? shard.bytes : 0; });
  if (largest.is_compressed) require_room_to_unpack(*largest.object, largest.bytes, cache_bytes);
  cached_ = cache_blocks([this](std::int64_t block) { return recipe_of(block); }, cache_bytes,
                         std::ranges::any_of(shards_, [](const StoredShard& shard) {
                           return shard.object->is_remote();
                         }));
}

std::int64_t ShardBlocks::add(std::size_t shard, std::int64_t start, std::int64_t end) {
  const bool is_new_shard = blocks_.empty() || blocks_.back().shard != shard;
  if (shards_[shard].is_compressed) {
    if (is_new_shard) blocks_.push_back({shard, 0, shards_[shard].bytes});
  } else if (is_new_shard || end - blocks_.back().start > run_bytes_) {
    blocks_.push_back({shard, start, end});
  } else {
    blocks_.back().end = std::max(blocks_.back().end, end);
  }
  return std::ssize(blocks_) - 1;
}

void ShardBlocks::read(std::int64_t block, std::int64_t offset, std::span<std::byte> into) const {
  const StoredShard& shard = shards_[shard_of(block)];
  if (is_read_in_place(shard)) return shard.object->read(offset, into);
  cached_->read(block, offset - blocks_[block].start, into);
}

std::int64_t ShardBlocks::block_bytes(std::int64_t block) const {
  return blocks_[block].end - blocks_[block].start;
}

void ShardBlocks::prefetch(std::int64_t block) const {
  if (!is_read_in_place(shards_[shard_of(block)])) cached_->prefetch(block);
}

BlockRecipe ShardBlocks::recipe_of(std::int64_t block) const {
  const StoredShard& shard = shards_[shard_of(block)];
  const ObjectPtr object = shard.object;
  const std::int64_t start = blocks_[block].start;
  const std::int64_t bytes = block_bytes(block);
  std::error_code error;
  BlockRecipe recipe{
      .key = fmt::format("archive {} {} {} {} {}", start, bytes, object->size(), object->version(),
                         object->is_remote()
                             ? object->name()
                             : std::filesystem::absolute(object->name(), error).string()),
      .bytes = bytes,
      .stored_bytes = shard.is_compressed ? object->size() : bytes,
      .name = object->name()};
  if (shard.is_compressed) {
    recipe.produce = [object](const ByteSink& sink) { ShardStream(object).copy_to(sink); };
    return recipe;
  }
  recipe.produce = [=](const ByteSink& sink) { object->stream(start, bytes, sink); };
  recipe.read_part = [=](std::int64_t offset, std::span<std::byte> into) {
    object->read(start + offset, into);
  };
  return recipe;
}

void require_room_to_unpack(const Object& tar, std::int64_t bytes, std::int64_t cache_bytes) {
  const std::int64_t needed = BlockFolder::capacity_for(block_file_bytes(bytes));
  if (needed <= cache_bytes) return;
  // Until it has been scanned, only its stored size is known.
  const bool is_known = bytes != tar.size();
  refuse(tar.name(),
         "is compressed, so it is read from the shard cache, where it takes {}{}, and the cache "
         "has {}; decompress it to a plain tar, which is read in place, or raise --shard-cache {}",
         is_known ? "" : "at least ", readable_size(needed + 511), readable_size(cache_bytes),
         is_known ? fmt::format("to {}M or more", (needed >> 20) + 1) : "above its unpacked size");
}

}  // namespace millrace::detail
