#include <algorithm>
#include <set>
#include <utility>

#include <millrace/devices/backend/gpu_convolution.hpp>
#include <millrace/devices/backend/gpu_scratch.hpp>
#include <millrace/devices/backend/muon_batches.hpp>

namespace millrace::backend {
namespace {

class GpuScratch final : public ScratchForecast {
 public:
  GpuScratch(const GpuTraits& gpu, bool tf32) : gpu_(gpu), tf32_(tf32) {}

  std::int64_t note(ops::Any any) override {
    passing_ = 0;
    any.visit([this](const auto& op) { this->add(op); });
    return held() + passing_;
  }

  std::int64_t held() const override {
    return stream_workspace_bytes + images_ + flash_ + own_ + muon_;
  }

 private:
  static void grow(std::int64_t& workspace, std::int64_t bytes) {
    workspace = std::max(workspace, bytes);
  }

  /// Each engine is tried once, on tensors that take so many bytes.
  void try_on(std::int64_t bytes) {
    if (tried_.insert(bytes).second) passing_ = bytes;
  }

  enum class Written : std::uint8_t { output, input, weight };

  /// A convolution on cuDNN, whose `tensors` are the forward pass's or their gradients. It copies
  /// those that it pads or folds, and a weight's gradient in any case.
  void convolve(const ops::Convolution& tensors, Written written, bool adds) {
    const TensorView& input = tensors.input;
    const TensorView& output = tensors.output;
    // Such a one is a matmul.
    if (tensors.window == ops::Window{} && !adds) return;
    const GpuConvolution form(input, output.shape[3], tensors.window, tf32_,
                              written != Written::input);
    const bool copies_input = form.input != input.shape || form.window != tensors.window;
    const bool copies_output = form.out_channels != output.shape[3];
    const auto size = static_cast<std::int64_t>(size_of(input.type));
    const std::int64_t input_bytes = size * form.input.elements();
    const std::int64_t output_bytes = size * output.shape.with(3, form.out_channels).elements();
    const std::int64_t weight_bytes = size * form.out_channels * form.window.height *
                                      form.window.width * form.input[3] / form.window.groups;

    std::int64_t bytes = written == Written::input ? output.elements() : form.input.elements();
    if (copies_input) bytes += input_bytes;
    if (copies_output) bytes += output_bytes;
    if (copies_input || copies_output || written == Written::weight) bytes += weight_bytes;
    grow(images_, bytes);

    if (!adds) return;
    // In 16 bits, a probe of each engine's rounding has all three tensors to itself.
    if (input.type != DType::f32) return try_on(input_bytes + weight_bytes + output_bytes);
    try_on(written == Written::input ? input_bytes : output_bytes);
  }

  static void add(const auto& /*op*/) {}
  void add(const ops::Convolution& op) {
    convolve(op, Written::output, static_cast<bool>(op.bias));
  }
  void add(const ops::ConvolutionInputGradient& op) {
    convolve({op.input_gradient, op.weight, {}, op.output_gradient, op.window}, Written::input,
             op.accumulate);
  }
  void add(const ops::ConvolutionParameterGradient& op) {
    if (!op.weight_gradient) return;
    convolve({op.input, op.weight_gradient, {}, op.output_gradient, op.window}, Written::weight,
             false);
  }

  void add(const ops::MuonUpdate& op) {
    for (const MuonBatch& batch : batches_of(op)) {
      grow(muon_, batch.workspace_bytes(op.target.rounded.type));
    }
  }

  void add(const ops::EmbeddingGradient& op) {
    // Sums of runs of tokens, and two copies of the tokens to sort.
    grow(own_, (op.output_gradient.elements() / 16) + (16 * op.ids.elements()));
  }
  void add(const ops::LayerNormGradient& op) {
    grow(own_, std::min<std::int64_t>((op.input.shape[0] + 7) / 8, 528) * 12 * op.input.shape[1]);
  }

  bool has_flash(const ops::Attention& op) const {
    const Shape& shape = op.output.shape;
    return op.output.type != DType::f32 && gpu_.capability >= 80 && shape[3] % 8 == 0 &&
           shape[3] <= 128;
  }

  void attend_plainly(const ops::Attention& op) {
    const Shape& shape = op.output.shape;
    const auto head = static_cast<std::int64_t>(2 * shape[1] * ((shape[1] + 7) / 8 * 8) *
                                                (sizeof(float) + size_of(op.output.type)));
    grow(own_, head * std::clamp<std::int64_t>(gpu_.memory_bytes / 256 / head, 1,
                                               std::max(shape[0], op.key_heads())));
  }

  void add(const ops::Attention& op) {
    if (!has_flash(op)) return attend_plainly(op);
    grow(flash_, op.output.elements());
    // With dropout, the backward pass is planned along with the forward one.
    if (op.dropout.probability == 0) return;
    add(ops::AttentionGradient{op});
    try_on(static_cast<std::int64_t>(op.projections.bytes()));
  }

  void add(const ops::AttentionGradient& op) {
    const Shape& shape = op.forward.output.shape;
    const bool is_faulty = !op.forward.causal && gpu_.capability / 10 == 9 && shape[1] % 128 == 64;
    if (!has_flash(op.forward) || is_faulty) return attend_plainly(op.forward);
    // Grouped keys and values get a gradient from each head, in 16 bits, before those are summed.
    const std::int64_t terms = op.forward.key_heads() < shape[2] ? 4 * shape.elements() : 0;
    // Either the queries' gradient in f32, or to repeat bit for bit, that of the scores in 16 bits.
    if (!gpu_.deterministic) return grow(flash_, terms + (5 * shape.elements()));
    const std::int64_t length = (shape[1] + 63) / 64 * 64;
    const std::int64_t scores = 2 * shape[0] * shape[2] * length * length;
    if (gpu_.capability / 10 != 9 || scores > gpu_.memory_bytes / 16) {
      return attend_plainly(op.forward);
    }
    grow(flash_, terms + scores);
  }

  GpuTraits gpu_;
  bool tf32_;
  std::int64_t images_ = 0, flash_ = 0, own_ = 0, muon_ = 0;
  std::int64_t passing_ = 0;
  std::set<std::int64_t> tried_;
};

}  // namespace

std::unique_ptr<ScratchForecast> forecast_gpu_scratch(const GpuTraits& gpu, bool tf32) {
  return std::make_unique<GpuScratch>(gpu, tf32);
}

}  // namespace millrace::backend
