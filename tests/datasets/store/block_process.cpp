// block_process SET BLOCKS CAPACITY [parts]
//
// Reads that many blocks through the cache, one ahead, and fails if one is wrong or the cache is
// too large. The file "made" gets a line for each block that it makes.

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

#include "made_blocks.hpp"

int main(int count, char** arguments) try {
  using namespace millrace::testing;
  const std::int64_t blocks = std::stoll(arguments[2]);
  const std::int64_t capacity = std::stoll(arguments[3]);
  // Without locks, the folder cannot be seen at one moment.
  const bool can_watch = std::getenv("DISK_LOCKS") == nullptr;
  std::atomic<bool> was_too_large = false;
  const MadeBlocks made{.estimate = 12'000,
                        .has_parts = count > 4,
                        .set = arguments[1],
                        .on_making = [&](std::int64_t block) {
                          std::ofstream("made", std::ios::app) << std::to_string(block) + '\n';
                          if (can_watch && cached_bytes() > capacity) was_too_large = true;
                        }};
  const auto cache = millrace::detail::cache_blocks(made, capacity, true);
  cache->prefetch(0);
  for (std::int64_t block = 0; block < blocks; ++block) {
    if (block + 1 < blocks) cache->prefetch(block + 1);
    if (!made.reads_right(*cache, block)) throw std::runtime_error("a block is wrong");
  }
  if (was_too_large) throw std::runtime_error("the cache was too large");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
