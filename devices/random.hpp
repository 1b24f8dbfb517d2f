#pragma once

#include <cstdint>

namespace millrace {

/// A counter-based generator (SplitMix64): draw `i` of a key depends on nothing but the two.
/// The constexpr members also run in CUDA kernels, so every back end draws the same numbers.
class Random {
 public:
  constexpr explicit Random(std::uint64_t key) : key_(key) {}

  constexpr std::uint64_t key() const { return key_; }

  /// An unrelated generator for each value of `name`: an epoch, a sample, a layer.
  constexpr Random fork(std::uint64_t name) const { return Random(mix(mix(~key_) ^ mix(name))); }

  /// Draw number `index`, whatever has been drawn before.
  constexpr std::uint64_t at(std::uint64_t index) const {
    return mix(key_ + ((index + 1) * 0x9e3779b97f4a7c15U));
  }

  constexpr std::uint64_t next() { return at(drawn_++); }
  /// In [0, 1).
  constexpr double uniform() { return static_cast<double>(next() >> 11U) * 0x1p-53; }
  constexpr double uniform(double low, double high) { return low + ((high - low) * uniform()); }
  /// In [0, bound), without bias.
  std::uint64_t below(std::uint64_t bound);
  /// With mean 0 and deviation 1.
  double normal();

 private:
  static constexpr std::uint64_t mix(std::uint64_t bits) {
    bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31U);
  }

  std::uint64_t key_;
  std::uint64_t drawn_ = 0;
};

/// What a seed is used for. The numbers are part of a run's identity: never change them.
enum class RandomUse : std::uint8_t {
  weights = 1,
  order = 2,
  sample = 3,
  split = 4,
  data = 5,
  mixing = 6,
  flip = 7
};

constexpr Random random_for(std::uint64_t seed, RandomUse use) {
  return Random(seed).fork(static_cast<std::uint64_t>(use));
}

}  // namespace millrace
