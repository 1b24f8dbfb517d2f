#pragma once

#include <cstdint>

#include <millrace/devices/device.hpp>
#include <millrace/models/losses.hpp>
#include <millrace/models/mixing.hpp>

namespace millrace::detail {

/// How much of its partner each sample of one step takes.
struct Mix {
  std::int64_t top = 0, left = 0, height = 0, width = 0;  // the box, which mixup leaves empty
  /// The partner's weight in a pixel.
  float inside = 0, outside = 0;
  /// Its mean over the image, and so its weight in the target. It is at most a half: more would
  /// give the same two images, in each other's rows.
  float weight = 0;

  float at(std::int64_t row, std::int64_t column) const {
    const bool is_in = row >= top && row < top + height && column >= left && column < left + width;
    return is_in ? inside : outside;
  }
};

/// For images of that size.
Mix draw_mix(const Mixing& mixing, std::uint64_t seed, std::int64_t step, std::int64_t height,
             std::int64_t width);

/// Mixes the pairs of one device's shares. What it enqueues in a pass reads the step's `Mix` from
/// device memory, so a recorded pass serves every step.
class Mixer {
 public:
  /// `sample` is the shape of one input.
  Mixer(Device& device, const Shape& sample);

  std::int64_t height() const { return mask_.shape[0]; }
  std::int64_t width() const { return width_; }

  /// For the passes that follow. This is not to be recorded.
  void load(Stream& stream, const Mix& mix) const;

  /// In place, on real [samples, ...]. A pair stays unmixed if one of its i32 `classes` is
  /// negative, and so does an odd last sample.
  void mix(Tape& tape, const TensorView& values, const TensorView& classes) const;
  /// `loss` in a training pass, for samples that were mixed so.
  void score(Tape& tape, const Loss& loss, const LossTensors& tensors) const;

 private:
  std::int64_t width_;
  Tensor mask_;                 // f32 [height, width * channels]: the partner's weight
  Tensor box_rows_, box_line_;  // f32 [height, 1] and [width * channels]: 1 in the box
  Tensor weight_;               // f32 [1]
};

}  // namespace millrace::detail
