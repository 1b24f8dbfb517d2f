#include <millrace/datasets/blocks.hpp>
#include <millrace/datasets/fetch_ahead.hpp>

namespace millrace {

FetchAhead FetchAhead::in_order(const Dataset& set) {
  FetchAhead blocks;
  if (cached_store_of(set) == nullptr) return blocks;
  for (std::int64_t index = 0; index < set.size(); ++index) blocks.expect(set, {&index, 1});
  return blocks;
}

void FetchAhead::expect(const Dataset& set, std::span<const std::int64_t> indices,
                        bool are_sparse) {
  for (const std::int64_t index : indices) {
    const auto [store, block, origin] = set.block_of(index);
    if (store != nullptr && store->capacity() > 0 && !(are_sparse && store->has_parts(block)) &&
        in_pass_.emplace(store, block).second) {
      unasked_.push_back({expected_, {store, block}, store->block_bytes(block)});
    }
    ++expected_;
  }
  ask();
}

void FetchAhead::advance(std::int64_t count) {
  reached_ += count;
  ask();
}

void FetchAhead::ask() {
  while (true) {
    for (; !ahead_.empty() && ahead_.front().place < reached_; ahead_.pop_front()) {
      bytes_ahead_ -= ahead_.front().bytes;
    }
    if (unasked_.empty()) return;
    const Need& next = unasked_.front();
    // A block that waits goes stale like one that is done with, so the cache must hold both.
    const std::int64_t room = next.block.store->capacity() / (ahead_.empty() ? 2 : 4);
    if (next.place >= reached_ && bytes_ahead_ + next.bytes > room) return;
    next.block.store->prefetch(next.block.block);
    bytes_ahead_ += next.bytes;
    ahead_.push_back(next);
    unasked_.pop_front();
  }
}

}  // namespace millrace
