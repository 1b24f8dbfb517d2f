#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <millrace/datasets/samples.hpp>
#include <millrace/devices/image_ops.hpp>

namespace millrace::python {

/// What follows the transforms of 8-bit images. Conversions and normalising map each level of a
/// channel to one value, so any number of them, in any type, are one table.
struct TensorForm {
  struct Erasure {
    ops::Erasing erasing;
    /// An element for each channel; empty for standard normal noise, in f32.
    std::vector<std::byte> value;
  };

  int channels = 3;
  /// [channels, 256] elements. If it is empty, images stay bytes with their channels last, and the
  /// boxes are only drawn, for a GPU to do the rest.
  std::vector<std::byte> table;
  std::vector<Erasure> erasures;

  std::size_t element_bytes() const { return table.empty() ? 1 : table.size() / 256 / channels; }

  /// Writes the image as [channels, height, width], and a box for each erasure to `boxes`.
  void write(const Image& image, std::uint64_t key, std::byte* to, std::span<Box> boxes) const;
};

}  // namespace millrace::python
