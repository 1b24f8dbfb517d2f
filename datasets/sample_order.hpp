#pragma once

#include <cstdint>
#include <vector>

namespace millrace {

/// Which training sample is at each place of each epoch: a function of the seed, the epoch and the
/// place, whatever has been asked before.
class SampleOrder {
 public:
  /// See `SamplerOptions::balanced_classes`.
  SampleOrder(std::int64_t size, std::uint64_t seed,
              std::vector<std::vector<std::int64_t>> balanced_classes = {});

  /// The samples at `count` places from `first` on. It keeps the latest epoch's permutation.
  std::vector<std::int64_t> at(std::int64_t epoch, std::int64_t first, std::int64_t count);

 private:
  std::int64_t size_;
  std::uint64_t seed_;
  std::vector<std::vector<std::int64_t>> balanced_classes_;
  std::int64_t epoch_ = -1;
  std::vector<std::int64_t> permutation_;
};

}  // namespace millrace
