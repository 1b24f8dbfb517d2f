#pragma once

#include <vector>

#include <millrace/devices/device.hpp>
#include <millrace/devices/random.hpp>

namespace millrace::checkup {

/// Gives one probe its tensors, with the same values on every device, and collects the results.
class Bench {
 public:
  /// `converter` is a CPU device. It does the bench's own conversions, so that a fault in `device`
  /// shows only in the op that has it.
  Bench(Device& device, Device& converter, DType type)
      : device_(&device), converter_(&converter), type_(type) {}

  DType type() const { return type_; }
  void run(ops::Any op) { device_->compute_stream().run(op); }

  /// Multiples of 1/32 in [low, 2), which every real type and TF32 hold exactly.
  TensorView reals(const Shape& shape, DType type, float low = -2);
  TensorView reals(const Shape& shape) { return reals(shape, type_); }
  /// Such values too, but two are equal only if a multiple of 127 elements apart.
  TensorView unlike_reals(const Shape& shape);
  /// In [0, bound), as u8, i32 or i64.
  TensorView integers(const Shape& shape, DType type, int bound);
  TensorView state(const ops::UpdateState& state) {
    return upload(&state, {sizeof state}, DType::u8);
  }

  /// Marks a real, f64 or i32 tensor, or a state, as a result.
  TensorView result(const TensorView& tensor) { return results_.emplace_back(tensor); }

  struct Result {
    std::vector<double> values;
    DType type;
  };
  std::vector<Result> results();

 private:
  TensorView upload(const void* data, const Shape& shape, DType type);
  std::vector<double> download(const TensorView& tensor);

  Device* device_;
  Device* converter_;
  DType type_;
  Random random_{0};
  std::vector<Tensor> tensors_;
  std::vector<TensorView> results_;
};

/// How much further than usual two sound devices may differ.
struct Tolerance {
  double absolute = 0;
  /// An f32 result may have passed through the bench's real type.
  bool rounds_to_real = false;
  /// So many steps of a 16-bit result's type, as they are at 1.
  double steps = 0;
};

/// One use of an op, in odd sizes.
struct Probe {
  const char* op;
  void (*run)(Bench&);
  bool only_f32 = false;
  Tolerance tolerance{};
};

std::vector<Probe> basic_probes();
std::vector<Probe> general_probes();
std::vector<Probe> image_probes();
std::vector<Probe> sequence_probes();

}  // namespace millrace::checkup
