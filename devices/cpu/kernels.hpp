#pragma once

#include <cstdint>
#include <vector>

#include <millrace/devices/backend/interpolation.hpp>
#include <millrace/devices/cpu/convolution/choice.hpp>
#include <millrace/devices/cpu/onednn.hpp>
#include <millrace/devices/cpu/scratch.hpp>
#include <millrace/devices/cpu/workers.hpp>
#include <millrace/devices/device.hpp>

namespace millrace::cpu {

/// Computes one replica's ops, at once and on one thread at a time.
class Kernels {
 public:
  explicit Kernels(int threads) : workers_(threads) {}

  /// These two are safe from any thread.
  int threads() const { return workers_.threads(); }
  DeviceCounters counters() const { return {scratch_.allocations(), library_.plans()}; }

  // elementwise.cpp
  void run(const ops::Zero& op);
  void run(const ops::Convert& op);
  void run(const ops::Add& op);
  void run(const ops::Relu& op);
  void run(const ops::ReluGradient& op);
  void run(const ops::Unary& op);
  void run(const ops::UnaryGradient& op);
  void run(const ops::Binary& op);
  void run(const ops::Dropout& op);

  // gather.cpp
  static void run(const ops::Gather& op);

  // linear.cpp
  void run(const ops::Linear& op);
  void run(const ops::LinearInputGradient& op);
  void run(const ops::LinearParameterGradient& op);

  // losses.cpp
  void run(const ops::CrossEntropy& op);
  void run(const ops::MeanSquaredError& op);
  static void run(const ops::AccumulateMetrics& op);
  void run(const ops::CountTopHits& op);

  // updates.cpp
  void run(const ops::SumSquares& op);
  static void run(const ops::PlanUpdate& op);
  void run(const ops::SgdUpdate& op);
  void run(const ops::AdamUpdate& op);
  void run(const ops::RmspropUpdate& op);
  void run(const ops::MuonUpdate& op);

  // general.cpp
  void run(const ops::Softmax& op);
  void run(const ops::SoftmaxGradient& op);
  void run(const ops::StridedCopy& op);
  void run(const ops::Reduce& op);
  void run(const ops::BatchedMatmul& op);
  void run(const ops::TakeAlongAxis& op);
  void run(const ops::ScatterAdd& op);

  // convolution/kernels.cpp
  void run(const ops::Convolution& op);
  void run(const ops::ConvolutionInputGradient& op);
  void run(const ops::ConvolutionParameterGradient& op);

  // images.cpp
  void run(const ops::NormalizeImages& op);
  void run(const ops::MaxPool& op);
  void run(const ops::MaxPoolGradient& op);
  void run(const ops::AveragePool& op);
  void run(const ops::AveragePoolGradient& op);
  void run(const ops::Upsample& op);
  void run(const ops::UpsampleGradient& op);

  // batch_norm.cpp
  void run(const ops::FixedBatchNorm& op);
  void run(const ops::ChannelMoments& op);
  void run(const ops::BatchNorm& op);
  void run(const ops::BatchNormGradientSums& op);
  void run(const ops::BatchNormGradient& op);
  static void run(const ops::BlendStatistics& op);

  // sequences/
  void run(const ops::Embedding& op);
  void run(const ops::EmbeddingGradient& op);
  void run(const ops::LayerNorm& op);
  void run(const ops::LayerNormGradient& op);
  void run(const ops::LinearGelu& op);
  void run(const ops::LinearInputGeluGradient& op);
  void run(const ops::Gate& op);
  void run(const ops::GateGradient& op);
  void run(const ops::Rotary& op);
  void run(const ops::Attention& op);
  void run(const ops::AttentionGradient& op);
  void run(const ops::CachedAttention& op);

 private:
  /// The tensor's own memory if it is f32, else the slot's.
  float* place(const TensorView& tensor, Slot slot);
  /// The same, holding the tensor's values.
  const float* widened(const TensorView& tensor, Slot slot);
  /// Rounds into `tensor` what was computed in its `place`.
  void settle(float* values, const TensorView& tensor);

  /// These two widen their operands.
  Matmul linear_matmul(const TensorView& input, const TensorView& weight, const TensorView& bias,
                       float* result);
  Matmul input_gradient_matmul(const TensorView& output_gradient, const TensorView& weight,
                               float* result);
  void multiply(const Matmul& matmul, const Finish& finish = {}) {
    cpu::multiply(matmul, workers_, scratch_, library_, finish);
  }
  void convolve(const ConvolutionJob& job) { cpu::convolve(job, workers_, scratch_, library_); }
  /// Writes or adds the sum of a matrix's rows to `sums`, unless that is none.
  static void sum_rows(const float* matrix, std::int64_t rows, const TensorView& sums,
                       bool accumulate);

  void pool(const TensorView& input, const TensorView& output, const ops::Window& window,
            bool largest, const TensorView& winners);
  /// Without `winners`, it is the gradient of the average.
  void unpool(const TensorView& output_gradient, const TensorView& input_gradient,
              const ops::Window& window, const TensorView& winners);
  void interpolate(const backend::InterpolationJob& job);

  /// Writes or adds each channel's sum to `sums`.
  void sum_pixels(const TensorView& images, const TensorView& sums, bool accumulate);
  /// `factors_` hold each channel's scale over its deviation.
  void normalize(const ops::Normalization& norm, const float* mean, const TensorView& mask);

  Workers workers_;
  Scratch scratch_;
  OneDnn library_{workers_, scratch_};
  // A few values for each channel of a batch norm.
  std::vector<double> sums_;
  std::vector<float> factors_;
};

}  // namespace millrace::cpu
