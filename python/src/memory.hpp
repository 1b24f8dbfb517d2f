#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace millrace::python {

struct Memory {
  std::shared_ptr<std::byte> bytes;
  std::size_t size = 0;
  /// It is the caller's, from `MemoryPool::lend`.
  bool is_lent = false;
};

/// Memory for batches, which the user may keep for good. The pool reuses what has come back, whose
/// pages are mapped already, and else allocates.
class MemoryPool : public std::enable_shared_from_this<MemoryPool> {
 public:
  /// It comes back when its last holder lets go, on any thread.
  Memory take(std::size_t size);
  /// How many free blocks it may hold.
  void keep(std::size_t blocks);

  /// For one `take`, such as pinned memory. It must stay valid while a graph uses the pool.
  void lend(std::byte* bytes, std::size_t size);

 private:
  struct Free {
    void operator()(std::byte* bytes) const;
  };
  struct Block {
    std::unique_ptr<std::byte, Free> bytes;
    std::size_t size = 0;
  };

  void await_spare(std::unique_lock<std::mutex>& lock);
  void put_back(Block block);

  std::mutex mutex_;
  std::vector<Block> free_;
  std::vector<Memory> lent_;
  std::size_t kept_ = 0, in_use_ = 0;
  std::condition_variable came_back_;
  bool has_waited_in_vain_ = false;
};

}  // namespace millrace::python
