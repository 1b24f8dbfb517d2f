#include <algorithm>
#include <cmath>

#include <millrace/datasets/augment/filter.hpp>

namespace millrace::detail {
namespace {

/// Pillow's rounding, which is right for all but negative values.
int nearest(double value) {
  return static_cast<int>(value + 0.5);  // NOLINT(bugprone-incorrect-roundings)
}

/// Keys's cubic convolution kernel, whose slope at 1 is `a`.
double cubic_kernel(double distance, double a, bool is_tensor) {
  if (distance < 1) return ((((a + 2) * distance) - (a + 3)) * distance * distance) + 1;
  if (distance >= 2) return 0;
  return is_tensor ? (((((a * distance) - (5 * a)) * distance) + (8 * a)) * distance) - (4 * a)
                   : (((((distance - 5) * distance) + 8) * distance) - 4) * a;
}

/// PyTorch keeps as many bits after the point as let an axis's largest weight fit in an int16.
int bits_for(double largest) {
  int bits = weight_bits;
  while (nearest(largest * (1 << bits)) >= 1 << 15) --bits;
  return bits;
}

}  // namespace

Filter::Filter(int from, int to, Kernel kernel)
    : from_(from),
      to_(to),
      is_cubic_(kernel.interpolation == Interpolation::bicubic),
      is_tensor_(kernel.arithmetic == Arithmetic::tensor),
      shape_(is_tensor_ && !kernel.antialias ? Shape::fixed : Shape::antialiased),
      scale_(static_cast<double>(from) / to),
      reach_(is_cubic_ ? 2 : 1) {
  if (kernel.interpolation == Interpolation::nearest) shape_ = Shape::point;
  if (shape_ == Shape::antialiased) reach_ *= std::max(scale_, 1.0);
}

double Filter::place(int index) const {
  return is_cubic_ ? centre(index) - 0.5 : std::max(centre(index) - 0.5, 0.0);
}

int Filter::begin(int index) const {
  if (shape_ == Shape::antialiased) return std::max(nearest(centre(index) - reach_), 0);
  if (shape_ == Shape::fixed) return std::max<int>(std::floor(place(index)) + 1 - reach_, 0);
  if (is_tensor_) {
    const float scale = static_cast<float>(from_) / static_cast<float>(to_);
    return std::min<int>(static_cast<float>(index) * scale, from_ - 1);
  }
  if (index < steps_) {
    steps_ = 0;
    stepped_ = centre(0);
  }
  for (; steps_ < index; ++steps_) stepped_ += scale_;
  return std::min<int>(stepped_, from_ - 1);
}

int Filter::end(int index) const {
  if (shape_ == Shape::antialiased) return std::min(nearest(centre(index) + reach_), from_);
  if (shape_ == Shape::fixed) return std::min<int>(std::floor(place(index)) + 1 + reach_, from_);
  return begin(index) + 1;
}

double Filter::height_at(double distance) const {
  distance = std::abs(distance);
  if (!is_cubic_) return std::max(0.0, 1 - distance);
  return cubic_kernel(distance, shape_ == Shape::fixed ? -0.75 : -0.5, is_tensor_);
}

double Filter::weigh(int index, std::span<double> shares) const {
  if (shape_ == Shape::point) return shares[0] = 1;
  const int start = begin(index);
  const int length = end(index) - start;
  double largest = 0;
  if (shape_ == Shape::fixed) {
    std::ranges::fill(shares, 0);
    const int before = std::floor(place(index));
    const int reach = reach_;
    for (int k = 1 - reach; k <= reach; ++k) {
      double& share = shares[std::clamp(before + k, 0, from_ - 1) - start];
      share += height_at(k - (place(index) - before));
      largest = std::max(largest, share);
    }
    return largest;
  }
  const double slope = 1 / std::max(scale_, 1.0);
  const double middle = centre(index);
  double total = 0;
  for (int k = 0; k < length; ++k) {
    shares[k] = height_at((start + k - middle + 0.5) * slope);
    total += shares[k];
  }
  for (int k = 0; k < length; ++k) {
    shares[k] /= total;
    largest = std::max(largest, shares[k]);
  }
  return largest;
}

std::vector<Taps> Filter::taps(int first, int count) {
  const auto most_pairs = static_cast<std::size_t>(std::ceil(reach_)) + 1;
  std::vector<double> shares(2 * most_pairs);
  int bits = weight_bits;
  if (is_tensor_) {
    double largest = 0;
    for (int i = 0; i < to_; ++i) largest = std::max(largest, weigh(i, shares));
    bits = bits_for(largest);
  }
  weights_.assign(count * most_pairs, {});
  std::vector<Taps> all(count);
  const int origin = begin(first);
  for (int i = 0; i < count; ++i) {
    const int start = begin(first + i);
    const int length = end(first + i) - start;
    weigh(first + i, shares);
    WeightPair* pairs = &weights_[i * most_pairs];
    for (int k = 0; k < length; ++k) {
      const double scaled = shares[k] * (1 << bits);
      const int weight = (scaled < 0 ? -nearest(-scaled) : nearest(scaled)) << (weight_bits - bits);
      pairs[k / 2].high[k % 2] = weight / 256;
      pairs[k / 2].low[k % 2] = weight % 256;
    }
    all[i] = {.first = start - origin, .pairs = (length + 1) / 2, .weights = pairs};
  }
  return all;
}

}  // namespace millrace::detail
