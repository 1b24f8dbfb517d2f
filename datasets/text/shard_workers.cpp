#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <unistd.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/process_mark.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/text/shard_workers.hpp>

namespace millrace::detail {
namespace {

/// A queue of results on the disk.
class SpilledResults {
 public:
  bool empty() const { return read_ == written_; }

  void push(const PieceResult& result, const std::filesystem::path& folder) {
    if (!file_) {
      path_ = folder / ("spill-" + new_process_mark());
      file_ = {path_, O_RDWR | O_CREAT | O_EXCL};
      if (!file_) throw_write_error(path_);
      unlink(path_.c_str());
    }
    for (const std::string_view bytes :
         {stored_bytes_of(result.facts), std::string_view(result.data), {result.extra}}) {
      if (!write_at(file_.number(), std::as_bytes(std::span(bytes)), written_)) {
        throw_write_error(folder);
      }
      written_ += std::ssize(bytes);
    }
  }

  PieceResult pop() {
    PieceResult result;
    take(std::as_writable_bytes(std::span(&result.facts, 1)));
    result.data.resize(result.facts.data_bytes);
    result.extra.resize(result.facts.extra_bytes);
    take(std::as_writable_bytes(std::span(result.data)));
    take(std::as_writable_bytes(std::span(result.extra)));
    if (empty()) *this = {};
    return result;
  }

 private:
  void take(std::span<std::byte> into) {
    if (read_at(file_.number(), into, read_) != std::ssize(into)) {
      throw SystemError(path_.string() + ": cannot be read back; run the same command again");
    }
    read_ += std::ssize(into);
  }

  std::filesystem::path path_;
  FileDescriptor file_;
  std::int64_t written_ = 0;
  std::int64_t read_ = 0;
};

/// A piece, from when a thread starts to read it until it is delivered or spilled.
struct PieceSlot {
  std::optional<PieceResult> result;
  std::exception_ptr fault;
};

struct OpenShard {
  /// Empty after the last piece.
  ShardReader reader;
  bool is_being_read = false;
  bool has_failed = false;
  /// Its results come before those of the slots. Only the delivering thread uses it.
  SpilledResults spilled;
  std::deque<PieceSlot> slots;

  bool has_result() const { return !slots.empty() && slots.front().result; }
};

class ShardWorkers {
 public:
  explicit ShardWorkers(const ShardWork& work) : work_(work), most_slots_((2 * work.threads) + 2) {}

  void run() {
    std::vector<std::jthread> threads;
    threads.reserve(work_.threads);
    for (int i = 0; i < work_.threads; ++i) {
      try {
        threads.emplace_back([this](const std::stop_token& stop) { serve(stop); });
      } catch (const std::system_error&) {
        if (threads.empty()) throw;
        break;  // Fewer do the same work.
      }
    }
    try {
      deliver_all();
    } catch (...) {
      for (std::jthread& thread : threads) thread.request_stop();
      throw;
    }
  }

 private:
  std::size_t slots_ahead() const {
    std::size_t count = 0;
    for (std::size_t i = 1; i < open_.size(); ++i) count += open_[i].slots.size();
    return count;
  }

  /// The first shard has slots of its own, so the others never hold it up. Null if there is none.
  OpenShard* shard_to_read() {
    const bool has_room_ahead = slots_ahead() < most_slots_;
    for (OpenShard& shard : open_) {
      const bool has_room = &shard == &open_[0] ? shard.slots.size() < most_slots_ : has_room_ahead;
      if (shard.has_failed || !has_room) return nullptr;
      if (!shard.is_being_read && shard.reader) return &shard;
    }
    if (opened_ == work_.shards || open_.size() >= most_slots_ || !has_room_ahead) return nullptr;
    open_.emplace_back().reader = work_.reader_of(opened_++);
    return &open_.back();
  }

  void serve(const std::stop_token& stop) {
    thread_stop_token() = stop;
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      OpenShard* shard = nullptr;
      if (can_read_.wait(lock, stop, [&] { return (shard = shard_to_read()) != nullptr; })) {
        make_piece(*shard, lock);
        can_deliver_.notify_one();
      }
    }
  }

  void make_piece(OpenShard& shard, std::unique_lock<std::mutex>& lock) {
    PieceSlot& slot = shard.slots.emplace_back();
    shard.is_being_read = true;
    can_read_.notify_one();
    try {
      lock.unlock();
      PieceJob job = shard.reader();
      lock.lock();
      shard.is_being_read = false;
      if (job.is_last) shard.reader = nullptr;
      can_read_.notify_one();
      lock.unlock();
      PieceResult result = std::exchange(job.run, nullptr)();
      result.facts.data_bytes = std::ssize(result.data);
      result.facts.extra_bytes = std::ssize(result.extra);
      lock.lock();
      slot.result = std::move(result);
    } catch (...) {
      lock.lock();
      slot.fault = std::current_exception();
      shard.has_failed = true;
    }
  }

  PieceResult take_result(OpenShard& shard, std::unique_lock<std::mutex>& lock) {
    PieceResult result = std::move(shard.slots.front().result).value();
    shard.slots.pop_front();
    can_read_.notify_one();
    lock.unlock();
    return result;
  }

  OpenShard* shard_to_spill() {
    if (2 * slots_ahead() <= most_slots_) return nullptr;
    for (std::size_t i = open_.size() - 1; i > 0; --i) {
      if (open_[i].has_result()) return &open_[i];
    }
    return nullptr;
  }

  void deliver_all() {
    for (;;) {
      std::unique_lock lock(mutex_);
      if (open_.empty() && opened_ == work_.shards) return;
      OpenShard* first = open_.empty() ? nullptr : &open_[0];
      if (first == nullptr) {
        can_deliver_.wait(lock);
      } else if (!first->spilled.empty()) {
        lock.unlock();
        work_.deliver(first->spilled.pop());
      } else if (first->has_result()) {
        work_.deliver(take_result(*first, lock));
      } else if (!first->slots.empty() && first->slots.front().fault) {
        std::rethrow_exception(first->slots.front().fault);
      } else if (first->slots.empty() && !first->reader) {
        open_.pop_front();
        can_read_.notify_one();
      } else if (OpenShard* ahead = shard_to_spill()) {
        ahead->spilled.push(take_result(*ahead, lock), work_.scratch_folder);
      } else {
        can_deliver_.wait(lock);
      }
    }
  }

  const ShardWork& work_;
  std::size_t most_slots_;
  std::mutex mutex_;
  std::condition_variable_any can_read_;
  std::condition_variable can_deliver_;
  /// In order, from the one that is being delivered.
  std::deque<OpenShard> open_;
  std::size_t opened_ = 0;
};

}  // namespace

void work_through_shards(const ShardWork& work) {
  ShardWorkers(work).run();
}

}  // namespace millrace::detail
