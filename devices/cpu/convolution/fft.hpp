#pragma once

// 3x3 convolutions of small bf16 images, each transformed whole. A 7x7 image takes 32 complex
// products for each pair of channels instead of 441 real ones, and bf16's dot product does half of
// one. The transform is unitary, so rounding the spectra to bf16 costs about as much as rounding
// the images; in Winograd's algorithm it would cost ten times that. The number of threads changes
// no bit of the results.

#include <cstdint>
#include <optional>

#include <millrace/devices/cpu/scratch.hpp>
#include <millrace/devices/cpu/sliding.hpp>
#include <millrace/devices/cpu/workers.hpp>

namespace millrace::cpu {

/// One direction of a convolution without bias.
struct FftJob {
  Direction direction;
  /// The one that is computed is the result, which for the weight is f32. The others are bf16.
  TensorView input, weight, output;
  ops::FusedPool pool;
  bool accumulate = false;  // only with `to_weight`
};

/// Whether the algorithm applies, and is the fastest on this processor.
bool suits_fft(const TensorView& input, std::int64_t out, const ops::Window& window);

/// None unless it does for this op.
std::optional<FftJob> fft_job(const ops::Convolution& op);
std::optional<FftJob> fft_job(const ops::ConvolutionInputGradient& op);
std::optional<FftJob> fft_job(const ops::ConvolutionParameterGradient& op);

/// For the window 3x3 with stride 1 and padding 1, and images of up to 31 pixels a side.
void convolve_by_fft(const FftJob& job, Workers& workers, Scratch& scratch);

/// What that takes of `Slot::work`.
std::int64_t fft_floats(const FftJob& job, int threads);

}  // namespace millrace::cpu
