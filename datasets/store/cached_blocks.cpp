#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/store/block_fetch.hpp>
#include <millrace/datasets/store/block_file.hpp>
#include <millrace/datasets/store/cached_blocks.hpp>
#include <millrace/datasets/store/forked_blocks.hpp>
#include <millrace/datasets/store/host_folder.hpp>
#include <millrace/datasets/store/traffic_meter.hpp>
#include <millrace/devices/device.hpp>

namespace millrace::detail {
namespace {

class DiskCachedBlocks final : public CachedBlocks {
 public:
  DiskCachedBlocks(std::function<BlockRecipe(std::int64_t)> recipe_of, std::int64_t capacity,
                   bool is_remote)
      : recipe_of_(std::move(recipe_of)),
        is_remote_(is_remote),
        most_fetches_(is_remote ? 64 : cores_),
        folder_(find_block_folder(), capacity) {}

  ~DiskCachedBlocks() override {
    const std::scoped_lock lock(mutex_);
    queue_.clear();
    for (std::jthread& worker : workers_) worker.request_stop();
  }

  std::int64_t block_bytes(std::int64_t block) const override { return recipe_of_(block).bytes; }
  std::int64_t capacity() const override { return folder_.capacity(); }
  bool is_remote() const override { return is_remote_; }
  StoreTraffic traffic() const override { return meter_.traffic(); }

  void prefetch(std::int64_t block) const override try {
    Entry& entry = entry_of(block);
    const std::scoped_lock lock(mutex_);
    entry.fetches_left = fetches_for_a_request;
    entry.requested_at = requested_bytes_ += entry.stored_bytes;
    if (entry.stage != Stage::idle) return;
    entry.stage = Stage::queued;
    queue_.push_back(&entry);
    wake_worker();
  } catch (const std::exception&) {
    return;  // the reader meets it again
  }

  void read(std::int64_t block, std::int64_t offset, std::span<std::byte> into) const override {
    if (into.empty()) return;
    Entry& entry = entry_of(block);
    if (read_cached(entry, offset, into)) return;
    const TrafficMeter::Wait waiting(meter_);
    try {
      if (read_after_fetching(entry, offset, into)) return;
    } catch (const CacheUnusable& error) {
      give_up_caching(entry, error);
    }
    const TrafficMeter::Fetch fetching(meter_);
    recipe_of_(block).read_part(offset, into);
    meter_.add(std::ssize(into));
  }

 private:
  /// A block that is evicted before its time is fetched again. If that happens to it again and
  /// again with hardly a read between, single samples are cheaper.
  static constexpr int fetches_for_a_request = 2, reads_that_repay_a_fetch = 8;

  enum class Stage : std::uint8_t { idle, queued, fetching };

  struct Entry {
    const std::int64_t block, stored_bytes;
    const BlockName name;
    const bool has_parts;
    Stage stage = Stage::idle;
    int fetches_left = 0, waiting_readers = 0;
    std::int64_t reads = 0, ended_fetches = 0, requested_at = 0;
    std::exception_ptr failure;
    /// The content itself is at fault, so that another fetch would be of no use.
    bool is_bad = false;
    std::chrono::steady_clock::time_point marked_as_used;
  };

  Entry& entry_of(std::int64_t block) const {
    std::unique_lock lock(mutex_);
    if (const auto found = entries_.find(block); found != entries_.end()) return found->second;
    lock.unlock();
    const BlockRecipe recipe = recipe_of_(block);
    const Entry entry{.block = block,
                      .stored_bytes = recipe.stored_bytes,
                      .name = BlockName(recipe.key),
                      .has_parts = static_cast<bool>(recipe.read_part)};
    lock.lock();
    return entries_.try_emplace(block, entry).first->second;
  }

  /// With one for all, each fetch would wake every reader that waits.
  std::condition_variable& fetch_ended(const Entry& entry) const {
    return fetch_ended_.at(entry.block % fetch_ended_.size());
  }

  bool is_time_to_mark(Entry& entry) const {
    const auto now = std::chrono::steady_clock::now();
    const std::scoped_lock lock(mutex_);
    if (entry.reads++ > 0 && now < entry.marked_as_used + std::chrono::seconds(1)) return false;
    entry.marked_as_used = now;
    return true;
  }

  // No descriptor is kept: a window has more blocks than a process may have open, and an evicted
  // file would stay on the disk.
  bool read_cached(Entry& entry, std::int64_t offset, std::span<std::byte> into) const {
    const FileDescriptor file = folder_.open(entry.name.file, is_time_to_mark(entry));
    return file && read_pages(file.number(), entry.name, offset, into);
  }

  /// False if only the part is to be read.
  bool read_after_fetching(Entry& entry, std::int64_t offset, std::span<std::byte> into) const {
    for (int damaged = 0, tries = 0; damaged < 3 && tries < 1000; ++tries) {
      if (const FileDescriptor file = folder_.open(entry.name.file, true)) {
        if (read_pages(file.number(), entry.name, offset, into)) return true;
        if (folder_.discard(entry.name.file, file)) ++damaged;
      } else if (!wait_for_fetch(entry)) {
        return false;
      }
    }
    throw CacheUnusable(fmt::format("{} does not keep bytes {} to {} of a block",
                                    folder_.path().string(), offset, offset + into.size()));
  }

  bool wait_for_fetch(Entry& entry) const {
    std::unique_lock lock(mutex_);
    if (entry.is_bad) std::rethrow_exception(entry.failure);
    // A request lapses once others have filled the cache.
    if (requested_bytes_ - entry.requested_at > capacity() / 4 * 3) entry.fetches_left = 0;
    if (entry.stage == Stage::idle && entry.has_parts && entry.fetches_left == 0) return false;
    if (entry.stage == Stage::idle && entry.reads < reads_that_repay_a_fetch) {
      entry.fetches_left = std::max(entry.fetches_left - 1, 0);
    }
    if (entry.stage != Stage::fetching && entry.waiting_readers == 0) {
      if (entry.stage == Stage::queued) queue_.erase(std::ranges::find(queue_, &entry));
      entry.stage = Stage::queued;
      queue_.push_front(&entry);
    }
    ++entry.waiting_readers;
    wake_worker();
    const std::int64_t before = entry.ended_fetches;
    fetch_ended(entry).wait(lock, [&] { return entry.ended_fetches > before; });
    if (entry.failure) std::rethrow_exception(entry.failure);
    return true;
  }

  void give_up_caching(Entry& entry, const CacheUnusable& error) const {
    const std::string cure =
        "make room, set MILLRACE_CACHE to another disk, or lower --shard-cache";
    if (!entry.has_parts) throw SystemError(fmt::format("{}; {}", error.what(), cure));
    std::unique_lock lock(mutex_);
    entry.fetches_left = 0;
    if (std::exchange(has_warned_, true)) return;
    lock.unlock();
    notice(fmt::format("{}, so samples are fetched one by one, which is slow; {}", error.what(),
                       cure));
  }

  /// Beyond one for each core, fetches only hide latency. Large ones have little of that to hide,
  /// and would compete for the cores and for memory.
  bool can_start() const {
    if (queue_.empty()) return false;
    return queue_.front()->waiting_readers > 0 || running_ < std::min(cores_, most_fetches_) ||
           (running_ < most_fetches_ &&
            running_bytes_ < std::clamp(cores_, 4, 16) * (std::int64_t{32} << 20U));
  }

  void wake_worker() const {
    if (!can_start()) return;
    if (std::ssize(workers_) == running_) start_worker();
    work_came_.notify_one();
  }

  void start_worker() const {
    try {
      workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
    } catch (const std::system_error& error) {
      if (!workers_.empty()) return;
      for (Entry* entry : std::exchange(queue_, {})) {
        entry->stage = Stage::idle;
        entry->waiting_readers = 0;
      }
      throw SystemError(fmt::format("cannot start a thread to fetch shards ({}); raise `ulimit -u`",
                                    error.what()));
    }
  }

  void work(const std::stop_token& stop) const {
    thread_stop_token() = stop;
    std::unique_lock lock(mutex_);
    while (work_came_.wait(lock, stop, [&] { return can_start(); }) && !stop.stop_requested()) {
      Entry& entry = *queue_.front();
      queue_.pop_front();
      entry.stage = Stage::fetching;
      ++running_;
      running_bytes_ += entry.stored_bytes;
      wake_worker();
      lock.unlock();
      const auto [failure, is_bad] = fetch(entry);
      lock.lock();
      --running_;
      running_bytes_ -= entry.stored_bytes;
      entry.stage = Stage::idle;
      entry.failure = failure;
      entry.is_bad = is_bad;
      entry.reads = entry.waiting_readers = 0;
      ++entry.ended_fetches;
      fetch_ended(entry).notify_all();
    }
  }

  std::pair<std::exception_ptr, bool> fetch(const Entry& entry) const try {
    BlockRecipe recipe = recipe_of_(entry.block);
    recipe.produce = [&, produce = std::move(recipe.produce)](const ByteSink& sink) {
      const TrafficMeter::Fetch fetching(meter_);
      produce(sink);
      meter_.add(entry.stored_bytes);
    };
    fetch_block(folder_, recipe, [&] {
      const std::scoped_lock lock(mutex_);
      return entry.waiting_readers > 0;
    });
    return {};
  } catch (const InputError&) {
    return {std::current_exception(), true};
  } catch (...) {
    return {std::current_exception(), false};
  }

  std::function<BlockRecipe(std::int64_t)> recipe_of_;
  bool is_remote_;
  int cores_ = usable_cores(), most_fetches_;
  mutable BlockFolder folder_;
  mutable TrafficMeter meter_;

  /// Guards what follows, and the entries.
  mutable std::mutex mutex_;
  mutable std::condition_variable_any work_came_;
  mutable std::array<std::condition_variable, 61> fetch_ended_;
  mutable std::unordered_map<std::int64_t, Entry> entries_;
  /// Those that readers wait for come first.
  mutable std::deque<Entry*> queue_;
  mutable int running_ = 0;
  mutable std::int64_t running_bytes_ = 0, requested_bytes_ = 0;
  mutable bool has_warned_ = false;
  mutable std::vector<std::jthread> workers_;
};

}  // namespace

std::unique_ptr<CachedBlocks> cache_blocks(std::function<BlockRecipe(std::int64_t block)> recipe_of,
                                           std::int64_t capacity, bool is_remote) {
  return one_for_each_process([recipe_of = std::move(recipe_of), capacity, is_remote] {
    return std::make_unique<DiskCachedBlocks>(recipe_of, capacity, is_remote);
  });
}

}  // namespace millrace::detail
