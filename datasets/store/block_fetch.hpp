#pragma once

#include <functional>

#include <millrace/datasets/store/block_folder.hpp>
#include <millrace/datasets/store/cached_blocks.hpp>

namespace millrace::detail {

/// Brings the block into `folder`, by the recipe's `produce` unless it is there. If another process
/// is writing it, this waits only while `is_awaited`. Throws what `produce` does, `CacheUnusable`,
/// or `Error` if the block is larger than the cache.
void fetch_block(BlockFolder& folder, const BlockRecipe& recipe,
                 const std::function<bool()>& is_awaited);

}  // namespace millrace::detail
