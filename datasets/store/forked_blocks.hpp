#pragma once

#include <functional>
#include <memory>

#include <millrace/datasets/store/cached_blocks.hpp>

namespace millrace::detail {

/// Blocks that can be read after a fork, as in a Python loader's workers. The child has none of the
/// threads of its parent's cache, so it leaves that alone and calls `make` for its own.
std::unique_ptr<CachedBlocks> one_for_each_process(
    std::function<std::unique_ptr<CachedBlocks>()> make);

}  // namespace millrace::detail
