#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <millrace/datasets/augment/loops.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace::detail {

struct Kernel {
  Interpolation interpolation = Interpolation::bilinear;
  Arithmetic arithmetic = Arithmetic::pillow;
  /// Pillow always antialiases.
  bool antialias = true;
};

/// The weights that resize one axis. The order of the arithmetic is Pillow's or PyTorch's, since it
/// decides how weights are rounded.
class Filter {
 public:
  Filter(int from, int to, Kernel kernel = {});

  /// Result `index` is mixed from the sources in [begin, end).
  int begin(int index) const;
  int end(int index) const;

  /// For `count` results from `first` on, with sources counted from `begin(first)`. They are valid
  /// until the next call.
  std::vector<Taps> taps(int first, int count);

 private:
  enum class Shape : std::uint8_t {
    /// One source for each result.
    point,
    /// Widened when it shrinks, and cut at the image's ends.
    antialiased,
    /// 2 or 4 sources, with the image's ends repeated.
    fixed
  };

  double centre(int index) const { return (index + 0.5) * scale_; }
  /// For `Shape::fixed`: where the result lies, if source `i` lies at `i`.
  double place(int index) const;
  double height_at(double distance) const;
  /// Fills in the shares of the sources in [begin, end), and returns the largest that it formed.
  double weigh(int index, std::span<double> shares) const;

  int from_;
  int to_;
  bool is_cubic_;
  bool is_tensor_;
  Shape shape_;
  double scale_;
  double reach_;
  std::vector<WeightPair> weights_;
  /// Pillow finds the nearest source by adding up steps, so the last sum is kept.
  mutable int steps_ = 0;
  mutable double stepped_ = centre(0);
};

}  // namespace millrace::detail
