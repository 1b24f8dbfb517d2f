#pragma once

#include <array>
#include <cstddef>
#include <exception>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include <millrace/base/detail/cache_lines.hpp>

namespace millrace::cpu {

using detail::cache_line;

/// One entry of a stream. It is run and destroyed on the executor's thread, under no lock.
class Task {
 public:
  virtual ~Task() = default;

  /// Returns false, without blocking, to be asked again after `Executor::wake` or after other
  /// tasks have run. An exception fails the device.
  virtual bool advance() = 0;
  /// Takes the place of `advance` once the device has failed.
  virtual void drop(const std::exception_ptr& /*error*/) {}
  /// Whether what it throws comes from another stream or device.
  virtual bool relays_errors() const { return false; }
  /// Its turn comes soon.
  virtual void prefetch() const {}

  /// It is known to take microseconds.
  bool is_brief = false;

 private:
  friend class TaskList;
  Task* next_ = nullptr;
};

template <class Body>
class CallTask final : public Task {
 public:
  explicit CallTask(Body body) : body_(std::move(body)) {}
  bool advance() override {
    body_();
    return true;
  }

 private:
  Body body_;
};

/// Tasks that one thread appends, and another then runs. They lie side by side in memory that is
/// used again, so the two threads do not meet in the allocator, and both can load ahead.
class TaskList {
 public:
  TaskList() = default;
  TaskList(const TaskList&) = delete;
  TaskList& operator=(const TaskList&) = delete;
  ~TaskList() {
    while (!empty()) pop();
  }

  /// Not between the first `pop` and the last.
  template <class T>
  void push(T task) {
    static_assert(sizeof(T) + cache_line <= bytes_ahead && alignof(T) <= alignof(std::max_align_t));
    Task* placed = new (room_for(sizeof(T))) T(std::move(task));
    if (empty()) {
      first_ = unfetched_ = placed;
    } else {
      last_->next_ = placed;
    }
    last_ = placed;
  }

  bool empty() const { return first_ == nullptr; }
  Task& front() const { return *first_; }

  void pop() {
    // Two for one, until it is some way ahead.
    for (int i = 0; i < 2 && unfetched_ != nullptr && lead_ <= tasks_ahead; ++i, ++lead_) {
      detail::fetch_lines(reinterpret_cast<const std::byte*>(unfetched_) + bytes_ahead,
                          4 * cache_line);
      std::exchange(unfetched_, unfetched_->next_)->prefetch();
    }
    --lead_;
    std::exchange(first_, first_->next_)->~Task();
    if (empty()) blocks_used_ = 0;
  }

 private:
  static constexpr std::size_t block_bytes = 32 << 10, bytes_ahead = 1 << 10;
  static constexpr int tasks_ahead = 4;

  struct alignas(std::max_align_t) Block {
    std::array<std::byte, block_bytes + (2 * bytes_ahead)> bytes;
  };

  void* room_for(std::size_t bytes) {
    if (blocks_used_ == 0 || bytes_used_ + bytes > block_bytes) {
      if (blocks_used_ == blocks_.size()) blocks_.emplace_back(new Block);
      ++blocks_used_;
      bytes_used_ = 0;
    }
    std::byte* room = &blocks_[blocks_used_ - 1]->bytes[bytes_used_];
    bytes_used_ += (bytes + alignof(Block) - 1) / alignof(Block) * alignof(Block);
    detail::fetch_lines_to_write(room + bytes_ahead, bytes + cache_line);
    return room;
  }

  std::vector<std::unique_ptr<Block>> blocks_;
  std::size_t blocks_used_ = 0, bytes_used_ = 0;  // the bytes are of the last of those blocks
  Task *first_ = nullptr, *last_ = nullptr, *unfetched_ = nullptr;
  int lead_ = 0;  // of `unfetched_` over `first_`
};

}  // namespace millrace::cpu
