#pragma once

// The vector loops of fft.cpp: its transforms, and in complex_loops.cpp its matmul.

#include <array>
#include <cstdint>

#include <millrace/devices/cpu/convolution/prefetcher.hpp>

namespace millrace::cpu::loops {

/// Whether one instruction multiplies and adds pairs of bf16 here, as with AVX-512 BF16.
bool multiplies_bf16();

/// Two bf16, with the real part in the low half.
using Complex = std::uint32_t;

/// The channels that lie side by side in a spectrum.
constexpr std::int64_t spectrum_panel = 32;

/// The side * side / 2 points of each channel of one image. Whole panels are read and written.
struct Spectrum {
  int side;  // 4, 8, 16 or 32
  Complex* start;
  std::int64_t point_step;
  std::int64_t panel_step = spectrum_panel;
  bool is_conjugate = false;
};

/// One channels-last image. It lies `margin` from the top and the left of a square of zeros.
template <class T>
struct Inset {
  T* values;
  std::int64_t height, width, channels;
  std::int64_t margin = 0;
  /// If set, the image is the 2x2 max-pool of that in the square, and these are the winning taps.
  std::uint8_t* winners = nullptr;

  bool is_pooled() const { return winners != nullptr; }
};

/// What a call of the next three needs to work in, aligned to 64 bytes.
constexpr std::int64_t square_floats(std::int64_t side) {
  return side * (side + 1) * 16;
}

void to_spectrum(const Inset<const std::uint16_t>& bf16, const Spectrum& to, float* square);
void from_spectrum(const Spectrum& from, const Inset<std::uint16_t>& bf16, float* square);
void add_from_spectrum(const Spectrum& from, const Inset<float>& sums, float* square);

/// The sum over the depth of left [rows, depth] times the conjugate of right [depth, panels].
struct ComplexBlock {
  const Complex* left;
  std::int64_t row_step, depth_step;
  /// [panels, depth, spectrum_panel]
  const Complex* right;
  std::int64_t panel_step;
  std::int64_t rows, depth, panels;
  /// Two floats for each result, in an order of their own. With `resumes`, the sums start from
  /// them, and without a `result` they end there.
  float* partial = nullptr;
  bool resumes = false;
  Complex* result = nullptr;
  std::int64_t result_step = 0;
  std::array<Upcoming, 3> next;
};

void multiply_complex(const ComplexBlock& block);

}  // namespace millrace::cpu::loops
