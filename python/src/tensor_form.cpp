#include "tensor_form.hpp"

#include <algorithm>
#include <cstring>

#include <millrace/base/error.hpp>
#include <millrace/devices/random.hpp>
#include <millrace/stages/erasing.hpp>

namespace millrace::python {
namespace {

template <class T>
void look_up(const Image& image, const T* __restrict table, T* __restrict to) {
  const std::uint8_t* __restrict const from = image.pixels.data();
  const std::ptrdiff_t pixels = std::ptrdiff_t{image.height} * image.width;
  if (image.channels == 1) {
    for (std::ptrdiff_t i = 0; i < pixels; ++i) to[i] = table[from[i]];
    return;
  }
#pragma GCC unroll 4
  for (std::ptrdiff_t i = 0; i < pixels; ++i) {
    to[i] = table[from[3 * i]];
    to[pixels + i] = table[256 + from[(3 * i) + 1]];
    to[(2 * pixels) + i] = table[512 + from[(3 * i) + 2]];
  }
}

template <class T, class Value>
void fill_box(const Image& image, const Box& box, T* to, Value value) {
  for (std::ptrdiff_t channel = 0; channel < image.channels; ++channel) {
    for (int y = box.top; y < box.top + box.height; ++y) {
      std::generate_n(to + (((channel * image.height) + y) * image.width) + box.left, box.width,
                      [&] { return value(channel); });
    }
  }
}

/// T only has the elements' size.
template <class T>
void write_as(const TensorForm& form, const Image& image, std::uint64_t key, std::byte* to,
              std::span<const Box> boxes) {
  look_up(image, reinterpret_cast<const T*>(form.table.data()), reinterpret_cast<T*>(to));
  Random noise(key);
  for (std::size_t i = 0; i < boxes.size(); ++i) {
    const std::vector<std::byte>& value = form.erasures[i].value;
    if (value.empty()) {
      fill_box(image, boxes[i], reinterpret_cast<float*>(to),
               [&](std::ptrdiff_t /*channel*/) { return static_cast<float>(noise.normal()); });
    } else {
      fill_box(image, boxes[i], reinterpret_cast<T*>(to),
               [values = reinterpret_cast<const T*>(value.data())](std::ptrdiff_t channel) {
                 return values[channel];
               });
    }
  }
}

}  // namespace

void TensorForm::write(const Image& image, std::uint64_t key, std::byte* to,
                       std::span<Box> boxes) const {
  if (image.channels != channels) throw Error("an image has other channels than its table");
  for (std::size_t i = 0; i < erasures.size(); ++i) {
    boxes[i] = box_to_erase(erasures[i].erasing, key + i, image.height, image.width);
  }
  if (table.empty()) {
    std::memcpy(to, image.pixels.data(), image.pixels.size());
    return;
  }
  switch (element_bytes()) {
    case 1:
      return write_as<std::uint8_t>(*this, image, key, to, boxes);
    case 2:
      return write_as<std::uint16_t>(*this, image, key, to, boxes);
    case 4:
      return write_as<std::uint32_t>(*this, image, key, to, boxes);
    case 8:
      return write_as<std::uint64_t>(*this, image, key, to, boxes);
    default:
      throw Error("a table's elements must have 1, 2, 4 or 8 bytes");
  }
}

}  // namespace millrace::python
