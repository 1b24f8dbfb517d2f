#pragma once

#include <cmath>
#include <cstdint>

#include <millrace/devices/image_ops.hpp>
#include <millrace/devices/random.hpp>

namespace millrace::backend {

struct ErasedBox {
  int top = 0, left = 0, height = 0, width = 0;
};

/// The box that `ops::NormalizeImages` erases on every back end; empty for none. It is a template
/// so that it can be constexpr, and thus run in kernels, although it calls the math library.
template <class Real = double>
constexpr ErasedBox erased_box(const ops::Erasing& erasing, std::uint64_t key, int height,
                               int width) {
  // Apart from the dropout sites, which have 32 bits, and from the transforms' fork.
  constexpr std::uint64_t site = std::uint64_t{1} << 32U;
  Random random = Random(key).fork(site);
  if (random.uniform() >= erasing.probability) return {};
  const Real least_log = log(Real{erasing.least_ratio});
  const Real most_log = log(Real{erasing.most_ratio});
  for (int attempt = 0; attempt < 10; ++attempt) {
    const Real area = random.uniform(erasing.least_area, erasing.most_area) * height * width;
    const Real ratio = exp(Real{random.uniform(least_log, most_log)});
    const int rows = static_cast<int>(rint(sqrt(area * ratio)));
    const int columns = static_cast<int>(rint(sqrt(area / ratio)));
    if (rows >= height || columns >= width) continue;
    const int top = static_cast<int>(random.uniform() * (height - rows + 1));
    const int left = static_cast<int>(random.uniform() * (width - columns + 1));
    return {top, left, rows, columns};
  }
  return {};
}

}  // namespace millrace::backend
