#include <atomic>
#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <thread>

#include <catch2/generators/catch_generators.hpp>
#include <sys/wait.h>
#include <unistd.h>

#include <millrace/datasets/store/block_file.hpp>
#include <millrace/devices/device.hpp>

#include "datasets/helpers.hpp"
#include "datasets/loopback_server.hpp"
#include "datasets/store/made_blocks.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;
using BlockNumbers = std::vector<std::int64_t>;

struct BlockCache {
  static constexpr std::int64_t three_blocks = 75'000, roomy = 64 << 20;

  ScratchFolder folder;
  ScopedVariable variable{"MILLRACE_CACHE", folder.path()};
  Notices notices;
  std::mutex mutex;
  std::condition_variable changed;
  BlockNumbers made;
  /// The making of blocks below this number stands still.
  std::int64_t held_below = 0;
  MadeBlocks blocks{.on_making = [this](std::int64_t block) {
    std::unique_lock lock(mutex);
    made.push_back(block);
    changed.notify_all();
    changed.wait(lock, [&] { return block >= held_below; });
  }};

  auto open(std::int64_t capacity, bool is_remote = true) const {
    return detail::cache_blocks(blocks, capacity, is_remote);
  }
  void wait_until_made(std::int64_t count) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return std::ssize(made) >= count; });
  }
  static fs::path file_of(int block) {
    return detail::find_block_folder() / detail::BlockName("set " + std::to_string(block)).file;
  }
};

TEST_CASE_METHOD(BlockCache, "any part of a block is read right, whatever its estimate") {
  blocks.size = GENERATE(1, 4092, 4093, 64 * 4092, 600'000);
  blocks.estimate = GENERATE(1, 700'000);
  const auto cache = open(roomy);
  CHECK(blocks.reads_right(*cache, 0));
  for (const std::int64_t offset :
       {std::int64_t{0}, std::int64_t{4091}, std::int64_t{4092}, blocks.size - 1}) {
    if (offset >= blocks.size) continue;
    CHECK(blocks.reads_right(*cache, 0, offset));
    CHECK(blocks.reads_right(*cache, 0, offset, 1));
  }
  CHECK(made == BlockNumbers{0});
  CHECK(cache->traffic().bytes == blocks.size);
  CHECK(cached_bytes() < blocks.size + 1000);
}

TEST_CASE_METHOD(BlockCache,
                 "the block that was used longest ago goes, and blocks outlast their reader") {
  for (const int block : {0, 1, 2, 0, 3, 0, 2, 3, 1}) {
    CHECK(blocks.reads_right(*open(three_blocks), block));
    CHECK(cached_bytes() <= three_blocks);
  }
  CHECK(made == BlockNumbers{0, 1, 2, 3, 1});
  CHECK(blocks.reads_right(*open(30'000), 4));
  CHECK(cached_bytes() <= 30'000);
}

TEST_CASE_METHOD(BlockCache, "a block that nobody has asked for is read in part") {
  blocks.has_parts = true;
  const auto cache = open(roomy);
  CHECK(blocks.reads_right(*cache, 0, 500, 100));
  CHECK(made.empty());
  CHECK(cache->traffic().bytes == 100);
  cache->prefetch(0);
  CHECK(blocks.reads_right(*cache, 0, 500, 100));
  CHECK(made == BlockNumbers{0});
}

TEST_CASE_METHOD(BlockCache, "a block that was asked for a cache's worth ago is read in part") {
  blocks.has_parts = true;
  const auto cache = open(three_blocks);
  for (int block = 0; block < 6; ++block) {
    cache->prefetch(block);
    CHECK(blocks.reads_right(*cache, block));
  }
  CHECK(blocks.reads_right(*cache, 0, 500, 100));
  CHECK(made == BlockNumbers{0, 1, 2, 3, 4, 5});
}

TEST_CASE_METHOD(BlockCache,
                 "many fetches run at once, few unpackings, and a reader's block goes first") {
  const bool is_remote = GENERATE(true, false);
  const int at_once = is_remote ? 64 : usable_cores();
  held_below = at_once + 10;
  const auto cache = open(roomy, is_remote);
  for (int block = 0; block <= held_below; ++block) cache->prefetch(block);
  wait_until_made(at_once);
  CHECK(blocks.reads_right(*cache, held_below));
  const std::scoped_lock lock(mutex);
  CHECK(std::ssize(made) == at_once + 1);
  held_below = 0;
  changed.notify_all();
}

TEST_CASE_METHOD(BlockCache, "a cut, zeroed, swapped or deleted file is made again") {
  const auto cache = open(roomy);
  for (const int block : {0, 1}) CHECK(blocks.reads_right(*cache, block));
  const std::string sound = read_text(file_of(0));
  const std::vector<std::string> damaged{"",
                                         sound.substr(0, 8192),
                                         sound.substr(0, sound.size() - 1),
                                         std::string(sound.size(), '\0'),
                                         std::string(sound).replace(4096, 4096, sound, 0, 4096),
                                         read_text(file_of(1))};
  for (const std::string& content : damaged) {
    write_text(file_of(0), content);
    CHECK(blocks.reads_right(*cache, 0));
    CHECK((read_text(file_of(0)) == sound));
  }
  fs::remove_all(folder.path());
  CHECK(blocks.reads_right(*cache, 0));
  CHECK(made.size() == 2 + damaged.size() + 1);
}

TEST_CASE_METHOD(BlockCache, "a block is made again if the folder is deleted meanwhile") {
  int tries = 0;
  blocks.on_making = [&](std::int64_t) {
    if (++tries == 1) fs::remove_all(folder.path());
  };
  CHECK(blocks.reads_right(*open(roomy), 0));
  CHECK(tries == 2);
}

TEST_CASE_METHOD(BlockCache,
                 "a block that is larger than the cache is refused with a size that does") {
  blocks.size = 2'500'000;
  blocks.estimate = GENERATE(0, 1000);
  check_refused<Error>([&] { blocks.reads_right(*open(1 << 20), 0); },
                       {"set.tar", "--shard-cache 3M"});
  CHECK(cached_bytes() < 100);
  CHECK(blocks.reads_right(*open(3 << 20), 0));
}

TEST_CASE_METHOD(
    BlockCache,
    "a failed fetch reaches the reader and leaves nothing; bad content is fetched once") {
  std::atomic<int> tries = 0;
  blocks.on_making = [&](std::int64_t block) {
    if (block == 1) ++tries;
    if (block == 1) throw InputError("set.tar is cut off");
    throw Error("the store is down");
  };
  const auto cache = open(roomy);
  cache->prefetch(0);
  for (int i = 0; i < 3; ++i) {
    check_refused<Error>([&] { blocks.reads_right(*cache, 0); }, {"the store is down"});
    check_refused([&] { blocks.reads_right(*cache, 1); }, {"set.tar is cut off"});
  }
  CHECK(tries == 1);
  CHECK(cached_bytes() < 100);
}

TEST_CASE_METHOD(BlockCache, "a forked child reads and fetches blocks") {
  auto cache = open(roomy);
  CHECK(blocks.reads_right(*cache, 0));
  const pid_t child = fork();
  if (child == 0) {
    const bool is_right = blocks.reads_right(*cache, 0) && blocks.reads_right(*cache, 1);
    cache.reset();
    _exit(is_right ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(blocks.reads_right(*cache, 1));
  CHECK(made == BlockNumbers{0});
}

TEST_CASE_METHOD(BlockCache, "many readers share a cache that is far too small") {
  blocks.has_parts = GENERATE(true, false);
  blocks.estimate = 5000;
  std::atomic<int> faults = 0;
  blocks.on_making = [&](std::int64_t) { faults += cached_bytes() > three_blocks ? 1 : 0; };
  const auto cache = open(three_blocks);
  const auto read_all = [&](int start) {
    for (int i = start; i < start + 30; ++i) {
      cache->prefetch((i + 1) % 12);
      faults += blocks.reads_right(*cache, i % 12, i, 5000) ? 0 : 1;
    }
  };
  std::vector<std::jthread> readers(6);
  for (int i = 0; i < 6; ++i) readers[i] = std::jthread(read_all, 2 * i);
  readers.clear();
  CHECK(faults == 0);
}

}  // namespace
}  // namespace millrace::testing
