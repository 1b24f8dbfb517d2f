#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <millrace/datasets/dataset.hpp>

namespace millrace {

/// Which training sample is at each place of each epoch: a function of the seed, the epoch and the
/// place, whatever has been asked before.
class SampleOrder {
 public:
  /// See `SamplerOptions::balanced_classes`.
  SampleOrder(std::int64_t size, std::uint64_t seed,
              std::vector<std::vector<std::int64_t>> balanced_classes = {});

  /// Mixes about `window` samples of `set` at a time, if it has blocks and more samples than that.
  /// The blocks are cut into *lanes*, as many as make up the window, which run side by side through
  /// the epoch. A lane is a stretch of the data, so that sorted data mixes well, and takes its
  /// blocks one after another.
  void use_window(DatasetPtr set, std::int64_t window);

  /// The samples at `count` places from `first` on. It keeps the latest epoch's permutation.
  std::vector<std::int64_t> at(std::int64_t epoch, std::int64_t first, std::int64_t count);
  /// Puts samples of one lane together, so that a stretch of them needs few of the blocks.
  void group_by_lane(std::int64_t epoch, std::span<std::int64_t> samples);

 private:
  struct Permutation {
    std::int64_t epoch = -1;
    std::vector<std::int64_t> samples;
    /// By block, with the lanes numbered at random. Empty without a window.
    std::vector<std::int64_t> lanes;
  };

  const Permutation& of(std::int64_t epoch);

  std::int64_t size_;
  std::uint64_t seed_;
  std::vector<std::vector<std::int64_t>> balanced_classes_;
  DatasetPtr set_;  // null without a window
  std::int64_t window_ = 0;
  Permutation kept_;
};

}  // namespace millrace
