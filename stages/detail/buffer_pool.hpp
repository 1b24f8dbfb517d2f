#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace millrace::detail {

/// A fixed set of buffers. Taking one never waits and never allocates on a device.
template <class Buffer>
class BufferPool {
 public:
  void add(Buffer buffer) { free_list_->put(std::make_unique<Buffer>(std::move(buffer))); }

  bool has_free() const {
    const std::scoped_lock lock(free_list_->mutex);
    return !free_list_->free.empty();
  }

  /// Null if no more than `reserve` are free. The buffer returns when its last holder lets go, on
  /// any thread.
  std::shared_ptr<Buffer> take(std::size_t reserve = 0) {
    std::unique_lock lock(free_list_->mutex);
    if (free_list_->free.size() <= reserve) return nullptr;
    Buffer* buffer = free_list_->free.back().release();
    free_list_->free.pop_back();
    lock.unlock();
    return {buffer, [free_list = free_list_](Buffer* used) {
              free_list->put(std::unique_ptr<Buffer>(used));
            }};
  }

 private:
  struct FreeList {
    std::mutex mutex;
    std::vector<std::unique_ptr<Buffer>> free;

    void put(std::unique_ptr<Buffer> buffer) {
      const std::scoped_lock lock(mutex);
      free.push_back(std::move(buffer));
    }
  };

  std::shared_ptr<FreeList> free_list_ = std::make_shared<FreeList>();
};

}  // namespace millrace::detail
