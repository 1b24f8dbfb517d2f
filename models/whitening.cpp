#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include <millrace/base/error.hpp>
#include <millrace/models/whitening.hpp>

namespace millrace {
namespace {

constexpr int patch_values = Whitening::patch_values;
using PatchMatrix = std::array<std::array<double, patch_values>, patch_values>;

/// Jacobi's rotations leave a symmetric matrix's eigenvalues on its diagonal. Returns the
/// eigenvectors as rows. The error squares with each sweep.
PatchMatrix diagonalize(PatchMatrix& matrix) {
  PatchMatrix vectors{};
  for (int i = 0; i < patch_values; ++i) vectors[i][i] = 1;
  for (int sweep = 0; sweep < 16; ++sweep) {
    for (int p = 0; p < patch_values; ++p) {
      for (int q = p + 1; q < patch_values; ++q) {
        if (matrix[p][q] == 0) continue;
        const double angle = std::atan(2 * matrix[p][q] / (matrix[p][p] - matrix[q][q])) / 2;
        const auto rotate = [c = std::cos(angle), s = std::sin(angle)](double& a, double& b) {
          b = (c * b) - (s * std::exchange(a, (c * a) + (s * b)));
        };
        for (int k = 0; k < patch_values; ++k) rotate(matrix[k][p], matrix[k][q]);
        for (int k = 0; k < patch_values; ++k) rotate(matrix[p][k], matrix[q][k]);
        for (int k = 0; k < patch_values; ++k) rotate(vectors[p][k], vectors[q][k]);
      }
    }
  }
  return vectors;
}

}  // namespace

void Whitening::add(std::span<const std::uint8_t> pixels, int height, int width) {
  if (std::ssize(pixels) != std::int64_t{3} * height * width) {
    throw Error("whitening: an image must have three bytes for each pixel");
  }
  std::vector<double> values(pixels.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = ((pixels[i] / 255.0) - input_.mean[i % 3]) / input_.deviation[i % 3];
  }
  for (std::int64_t y = 0; y + side <= height; ++y) {
    for (std::int64_t x = 0; x + side <= width; ++x, ++patches_) {
      std::array<double, patch_values> patch;
      for (int i = 0; i < patch_values; ++i) {
        const std::int64_t pixel = ((y + (i / side % side)) * width) + x + (i % side);
        patch[i] = values[(3 * pixel) + (i / side / side)];
      }
      for (int i = 0; i < patch_values; ++i) {
        for (int j = 0; j < patch_values; ++j) sums_[i][j] += patch[i] * patch[j];
      }
    }
  }
}

void Whitening::write_filters(std::span<float> values, double epsilon) const {
  if (patches_ == 0 || std::ssize(values) != std::int64_t{filters} * patch_values) {
    throw Error("whitening: needs an image of at least 2x2 pixels, and room for [24, 3, 2, 2]");
  }
  PatchMatrix sums = sums_;
  const PatchMatrix vectors = diagonalize(sums);
  std::array<int, patch_values> order;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return sums[i][i]; });
  for (std::size_t at = 0; const int i : order) {
    const double deviation = std::sqrt((sums[i][i] / static_cast<double>(patches_)) + epsilon);
    for (const double value : vectors[i]) {
      values[at] = static_cast<float>(value / deviation);
      values[at + (values.size() / 2)] = -values[at];
      ++at;
    }
  }
}

}  // namespace millrace
