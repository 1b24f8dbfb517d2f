#pragma once

#include <cstdint>

#include <millrace/devices/random.hpp>

namespace millrace {

/// Mirrors each training image in every other epoch, so that two epochs show both of its sides.
/// Random flips would repeat one side half of the time.
struct AlternatingFlip {
  /// Decides which images are mirrored first.
  std::uint64_t seed = 0;

  constexpr bool mirrors(std::int64_t sample, std::int64_t epoch) const {
    return (random_for(seed, RandomUse::flip).at(sample) + epoch) % 2 != 0;
  }
};

}  // namespace millrace
