#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <tuple>

#include <millrace/devices/cpu/convolution/choice.hpp>
#include <millrace/devices/cpu/convolution/fft.hpp>
#include <millrace/devices/cpu/matmul.hpp>
#include <millrace/devices/cpu/muon.hpp>
#include <millrace/devices/cpu/scratch.hpp>
#include <millrace/devices/cpu/scratch_forecast.hpp>
#include <millrace/devices/cpu/sequences/head.hpp>

namespace millrace::cpu {
namespace {

/// It follows the slots that `Kernels` takes for each op.
class SlotForecast final : public backend::ScratchForecast {
 public:
  explicit SlotForecast(int threads) : threads_(threads) {}

  std::int64_t note(ops::Any any) override {
    any.visit([this](const auto& op) { this->add(op); });
    return held();
  }

  std::int64_t held() const override {
    return std::accumulate(floats_.begin(), floats_.end(), std::int64_t{0}) *
           static_cast<std::int64_t>(sizeof(float));
  }

  bool fuses_pool(const TensorView& input, std::int64_t out,
                  const ops::Window& window) const override {
    return suits_fft(input, out, window);
  }

 private:
  void take(Slot slot, std::int64_t floats) {
    std::int64_t& held = floats_.at(static_cast<std::size_t>(slot));
    held = std::max(held, floats);
  }

  void widen(const TensorView& left, const TensorView& right, const TensorView& result,
             const TensorView& second_result = {}) {
    const auto place = [&](const TensorView& tensor, Slot slot) {
      if (tensor && tensor.type != DType::f32) take(slot, tensor.elements());
    };
    place(left, Slot::left);
    place(right, Slot::right);
    place(result, Slot::result);
    place(second_result, Slot::second_result);
  }

  void multiply(const TensorView& result, std::int64_t depth, Transposed transposed) {
    const Shape& shape = result.shape;
    if (!matmuls_.emplace(shape[0], shape[1], depth, transposed).second) return;
    take(Slot::work,
         work_floats({nullptr, nullptr, nullptr, shape[0], shape[1], depth, transposed}, threads_));
  }

  void convolve(const TensorView& input, const TensorView& output, const ops::Window& window,
                Direction direction) {
    take(Slot::work, work_floats({{input.shape, output.shape, window}, direction}, threads_));
  }

  bool takes_fft(const auto& op) {
    const auto job = fft_job(op);
    if (job) take(Slot::work, fft_floats(*job, threads_));
    return job.has_value();
  }

  /// Sums for each band of rows.
  void sum_bands(const TensorView& rows, std::int64_t band, std::int64_t sums) {
    const std::int64_t width = rows.shape[-1];
    take(Slot::work, ((rows.elements() / width) + band - 1) / band * sums * width);
  }

  static void add(const auto& /*op*/) {}

  template <ops::OneOf<ops::Linear, ops::LinearGelu> Op>
  void add_linear(const Op& op, const TensorView& second_result) {
    widen(op.input, op.weight, op.output, second_result);
    multiply(op.output, op.input.shape[1], Transposed::right);
  }
  template <class Op>
  void add_input_gradient(const Op& op, const TensorView& second_result) {
    widen(op.output_gradient, op.weight, op.input_gradient, second_result);
    multiply(op.input_gradient, op.weight.shape[0], Transposed::neither);
  }
  void add(const ops::Linear& op) { add_linear(op, {}); }
  void add(const ops::LinearGelu& op) { add_linear(op, op.before_gelu); }
  void add(const ops::LinearInputGradient& op) { add_input_gradient(op, {}); }
  void add(const ops::LinearInputGeluGradient& op) { add_input_gradient(op, op.before_gelu); }
  void add(const ops::LinearParameterGradient& op) {
    widen(op.output_gradient, op.input, {});
    if (op.weight_gradient) multiply(op.weight_gradient, op.input.shape[0], Transposed::left);
  }

  void add(const ops::MuonUpdate& op) {
    const MuonRoom room(op, threads_);
    take(Slot::result, room.result);
    take(Slot::work, room.work);
  }

  void add(const ops::CrossEntropy& op) { take(Slot::work, threads_ * op.logits.shape[1]); }
  void add(const ops::CountTopHits& op) { widen(op.logits, {}, {}); }
  void add(const ops::Softmax& op) { widen(op.input, {}, op.output); }
  void add(const ops::Reduce& op) { widen(op.input, {}, op.output); }
  void add(const ops::TakeAlongAxis& op) { widen(op.input, {}, op.output); }
  void add(const ops::ScatterAdd& op) { widen(op.input, {}, {}); }
  void add(const ops::BatchedMatmul& op) {
    widen(op.left, op.right, op.output);
    const Matmul first = first_matmul(op, nullptr, nullptr, nullptr);
    multiply({nullptr, {first.rows, first.columns}}, first.depth, first.transposed);
  }
  void add(const ops::SoftmaxGradient& op) {
    widen(op.output, op.output_gradient, op.input_gradient);
  }

  void add(const ops::NormalizeImages& op) { widen({}, {}, op.output); }
  void add(const ops::MaxPool& op) { widen(op.input, {}, op.output); }
  void add(const ops::AveragePool& op) { widen(op.input, {}, op.output); }
  void add(const ops::MaxPoolGradient& op) { widen(op.output_gradient, {}, op.input_gradient); }
  void add(const ops::AveragePoolGradient& op) { widen(op.output_gradient, {}, op.input_gradient); }
  void add(const ops::Upsample& op) { widen(op.input, {}, op.output); }
  void add(const ops::UpsampleGradient& op) { widen(op.output_gradient, {}, op.input_gradient); }
  void add(const ops::Convolution& op) {
    if (takes_fft(op)) return;
    const std::int64_t samples = samples_at_once(op.output, op.weight);
    const TensorView input = op.input.rows(0, samples);
    const TensorView output = op.output.rows(0, samples);
    widen(input, op.weight, output);
    convolve(input, output, op.window, Direction::forward);
  }
  void add(const ops::ConvolutionInputGradient& op) {
    if (takes_fft(op)) return;
    widen(op.output_gradient, op.weight, op.input_gradient);
    if (op.accumulate) take(Slot::result, op.input_gradient.elements());
    convolve(op.input_gradient, op.output_gradient, op.window, Direction::to_input);
  }
  void add(const ops::ConvolutionParameterGradient& op) {
    if (op.bias_gradient) sum_bands(op.output_gradient, 128, 3);
    if (!op.weight_gradient || takes_fft(op)) return;
    widen(op.output_gradient, {}, op.input);
    convolve(op.input, op.output_gradient, op.window, Direction::to_weight);
  }
  void add(const ops::BatchNorm& op) { sum_bands(op.norm.input, 128, 3); }

  void add(const ops::Embedding& op) { widen({}, {}, op.output); }
  void add(const ops::EmbeddingGradient& op) { widen(op.output_gradient, {}, {}); }
  void add(const ops::LayerNorm& op) { widen(op.input, {}, op.output); }
  void add(const ops::LayerNormGradient& op) {
    widen(op.output_gradient, op.input, op.input_gradient, op.sum_gradient);
    sum_bands(op.input, 64, 2);
  }
  void add(const ops::Gate& op) { widen(op.input, {}, op.output); }
  void add(const ops::GateGradient& op) {
    widen(op.forward.input, op.output_gradient, op.input_gradient, op.forward.output);
  }
  void add(const ops::Rotary& op) { widen(op.input, {}, op.output); }
  void add(const ops::Attention& op) {
    widen(op.projections, {}, op.output);
    take(Slot::work, threads_ * head_room(op.output.shape[1], op.output.shape[3]));
  }
  void add(const ops::AttentionGradient& op) {
    widen(op.forward.projections, op.forward.output, op.projection_gradient, op.output_gradient);
  }

  int threads_;
  std::array<std::int64_t, static_cast<std::size_t>(Slot::work) + 1> floats_{};
  /// Those seen, since asking oneDNN is slow.
  std::set<std::tuple<std::int64_t, std::int64_t, std::int64_t, Transposed>> matmuls_;
};

}  // namespace

std::unique_ptr<backend::ScratchForecast> forecast_scratch(int threads) {
  return std::make_unique<SlotForecast>(threads);
}

}  // namespace millrace::cpu
