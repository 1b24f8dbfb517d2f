#include "memory.hpp"

#include <algorithm>
#include <chrono>
#include <new>
#include <utility>

namespace millrace::python {
namespace {

constexpr std::align_val_t block_alignment{64};
constexpr std::size_t large_block = 4 << 20;

}  // namespace

void MemoryPool::Free::operator()(std::byte* bytes) const {
  operator delete(bytes, block_alignment);
}

Memory MemoryPool::take(std::size_t size) {
  std::unique_lock lock(mutex_);
  if (!lent_.empty() && lent_.back().size >= size) {
    Memory loan = std::move(lent_.back());
    lent_.pop_back();
    loan.size = size;
    return loan;
  }
  if (size >= large_block) await_spare(lock);
  ++in_use_;
  // The latest is the warmest.
  const auto found = std::find_if(free_.rbegin(), free_.rend(),
                                  [size](const Block& block) { return block.size >= size; });
  Block block;
  if (found != free_.rend()) {
    block = std::move(*found);
    free_.erase(std::prev(found.base()));
  } else {
    free_.clear();
    lock.unlock();
    block = {{static_cast<std::byte*>(operator new(size, block_alignment)), {}}, size};
  }
  const auto give_back = [pool = weak_from_this(), room = block.size](std::byte* bytes) {
    Block used{{bytes, {}}, room};
    if (const auto alive = pool.lock()) alive->put_back(std::move(used));
  };
  if (lock) lock.unlock();
  return {{block.bytes.release(), give_back}, size};
}

// A loop lets go of a batch a moment after it gets the next, which is when a third is begun. So
// this saves a third of the memory. A loop that keeps its batches pays for one such wait.
void MemoryPool::await_spare(std::unique_lock<std::mutex>& lock) {
  if (in_use_ < 2 || has_waited_in_vain_) return;
  has_waited_in_vain_ =
      !came_back_.wait_for(lock, std::chrono::milliseconds(20), [this] { return !free_.empty(); });
}

void MemoryPool::put_back(Block block) {
  const std::scoped_lock lock(mutex_);
  --in_use_;
  came_back_.notify_all();
  if (free_.size() < kept_) free_.push_back(std::move(block));
}

void MemoryPool::keep(std::size_t blocks) {
  const std::scoped_lock lock(mutex_);
  kept_ = blocks;
}

void MemoryPool::lend(std::byte* bytes, std::size_t size) {
  const std::scoped_lock lock(mutex_);
  lent_.push_back({{bytes, [](std::byte* /*bytes*/) {}}, size, true});
}

}  // namespace millrace::python
