// A ViT's sizes, and its position embedding at another one.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/size_check.hpp>
#include <millrace/models/vit.hpp>

namespace millrace {
namespace {

struct CubicTap {
  std::int64_t index;
  double weight;
};

/// PyTorch's bicubic filter, without `align_corners` or antialiasing.
std::array<CubicTap, 4> cubic_taps(std::int64_t output, std::int64_t from, std::int64_t to) {
  constexpr double a = -0.75;
  const double centre =
      ((static_cast<double>(output) + 0.5) * static_cast<double>(from) / static_cast<double>(to)) -
      0.5;
  std::array<CubicTap, 4> taps{};
  for (auto index = static_cast<std::int64_t>(std::floor(centre)) - 1; CubicTap& tap : taps) {
    const double x = std::abs(centre - static_cast<double>(index));
    tap = {std::clamp<std::int64_t>(index++, 0, from - 1),
           x <= 1 ? ((((a + 2) * x) - (a + 3)) * x * x) + 1 : a * (x - 1) * (x - 2) * (x - 2)};
  }
  return taps;
}

}  // namespace

void VitOptions::check() const {
  const detail::SizeCheck check_range{"ViT"};
  check_range("number of layers", layers, 1024);
  check_range("width", width, 65'536);
  check_range("number of heads", heads, width);
  check_range("MLP width", mlp_width, 262'144);
  check_range("number of classes", classes, 16'777'216);
  check_range("image size", image_size, 8192);
  check_range("patch size", patch_size, 8192);
  if (width % heads != 0) {
    throw InputError(fmt::format(
        "a ViT's width of {} cannot be split among {} heads; choose heads that divide it", width,
        heads));
  }
  if (image_size % patch_size != 0) {
    throw InputError(
        fmt::format("patches of {} pixels do not tile an image of {}; choose a size such as {}",
                    patch_size, image_size, ((image_size / patch_size) + 1) * patch_size));
  }
  check_range("number of patches along a side", image_size / patch_size, 256);
  if (!(epsilon > 0 && epsilon < 1))
    throw InputError(fmt::format("a ViT's epsilon must be between 0 and 1, not {}", epsilon));
  if (!(dropout >= 0 && dropout < 1))
    throw InputError(fmt::format("the dropout must be at least 0 and below 1, not {}", dropout));
}

VitOptions vit_size(std::string_view name) {
  if (name == "tiny") return {12, 3, 192, 768};
  if (name == "small") return {12, 6, 384, 1536};
  if (name == "base") return {12, 12, 768, 3072};
  if (name == "large") return {24, 16, 1024, 4096};
  throw InputError(
      fmt::format("there is no ViT called '{}'; choose tiny, small, base or large", name));
}

Tensor resize_positions(const Tensor& positions, std::int64_t new_grid) {
  const Shape& shape = positions.shape;
  const std::int64_t grid = shape.rank() == 3 ? std::llround(std::sqrt(shape[1])) : 0;
  // One patch makes two rows, whose root rounds to 1 as well.
  if (grid < 1 || new_grid < 1 || positions.type != DType::f32 ||
      shape != Shape{1, 1 + (grid * grid), shape[2]}) {
    throw InputError(fmt::format(
        "resize_positions: needs f32 [1, 1 + grid * grid, width] and a new grid, not {} and {}",
        to_string(positions), new_grid));
  }
  const std::int64_t width = shape[2];
  Tensor resized = host_tensor({1, 1 + (new_grid * new_grid), width});
  float* row = std::copy_n(positions.as<float>(), width, resized.as<float>());
  for (std::int64_t patch = 0; patch < new_grid * new_grid; ++patch, row += width) {
    for (const CubicTap& y : cubic_taps(patch / new_grid, grid, new_grid)) {
      for (const CubicTap& x : cubic_taps(patch % new_grid, grid, new_grid)) {
        const float* from = positions.as<float>() + ((1 + (y.index * grid) + x.index) * width);
        const auto weight = static_cast<float>(y.weight * x.weight);
        for (std::int64_t i = 0; i < width; ++i) row[i] += weight * from[i];
      }
    }
  }
  return resized;
}

}  // namespace millrace
