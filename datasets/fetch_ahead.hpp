#pragma once

#include <cstdint>
#include <deque>
#include <set>
#include <span>
#include <utility>

#include <millrace/datasets/dataset.hpp>

namespace millrace {

/// Has blocks fetched before their samples are read, as far ahead as a quarter of the cache. The
/// data sets must outlive it.
class FetchAhead {
 public:
  /// For one pass over a whole set.
  static FetchAhead in_order(const Dataset& set);

  /// Adds to the samples that will be read, in their order. `are_sparse` if they take little of
  /// each block.
  void expect(const Dataset& set, std::span<const std::int64_t> indices, bool are_sparse = false);
  /// The same for samples that need no block.
  void skip(std::int64_t count) { expected_ += count; }
  /// What is expected from here on is of another epoch or evaluation, and may need blocks again.
  void begin_pass() { in_pass_.clear(); }
  /// Whether every block that is expected has been asked for, so that it could look further.
  bool wants_more() const { return unasked_.empty(); }
  /// So many more samples are about to be read.
  void advance(std::int64_t count);

 private:
  struct Need {
    /// Of the block's first sample, among all that are expected.
    std::int64_t place;
    BlockPlace block;
    std::int64_t bytes;
  };

  void ask();

  std::int64_t expected_ = 0, reached_ = 0;
  std::set<std::pair<const BlockStore*, std::int64_t>> in_pass_;
  std::deque<Need> unasked_;
  /// Asked for, and not yet reached.
  std::deque<Need> ahead_;
  std::int64_t bytes_ahead_ = 0;
};

}  // namespace millrace
