#include "memory.hpp"

#include <algorithm>
#include <new>
#include <utility>

namespace millrace::python {
namespace {

constexpr std::align_val_t block_alignment{64};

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

void MemoryPool::put_back(Block block) {
  const std::scoped_lock lock(mutex_);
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
