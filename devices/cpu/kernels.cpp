#include <string>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/general_kernels.hpp>
#include <millrace/devices/backend/image_kernels.hpp>
#include <millrace/devices/backend/rehearsal.hpp>
#include <millrace/devices/backend/sequence_kernels.hpp>
#include <millrace/devices/cpu/kernels.hpp>

namespace millrace::cpu {
namespace {

class CpuKernels final : public backend::Kernels,
                         backend::GeneralKernels,
                         backend::ImageKernels,
                         backend::SequenceKernels {
 public:
  CpuKernels(Executor& executor, Lane lane, Maths& maths)
      : executor_(&executor), lane_(lane), maths_(&maths) {}

  void enqueue(const ops::Zero& op) override { defer(op, op.output); }
  void enqueue(const ops::Convert& op) override { defer(op, op.output); }
  void enqueue(const ops::Add& op) override { defer(op, op.output); }
  void enqueue(const ops::Linear& op) override { defer_layer(op, op.weight); }
  void enqueue(const ops::LinearInputGradient& op) override { defer_layer(op, op.weight); }
  void enqueue(const ops::LinearParameterGradient& op) override { defer_layer(op, op.input); }
  void enqueue(const ops::Relu& op) override { defer(op, op.output); }
  void enqueue(const ops::ReluGradient& op) override { defer(op, op.output); }
  void enqueue(const ops::Dropout& op) override { defer(op, op.output); }
  void enqueue(const ops::CrossEntropy& op) override { defer_layer(op, op.logits); }
  void enqueue(const ops::MeanSquaredError& op) override { defer(op, op.outputs); }
  void enqueue(const ops::Tally& op) override { defer(op, op.losses); }
  void enqueue(const ops::SumSquares& op) override { defer(op, op.values); }
  void enqueue(const ops::PlanUpdate& op) override { defer(op, op.totals); }
  void enqueue(const ops::SgdUpdate& op) override { defer(op, op.target.weights); }
  void enqueue(const ops::AdamUpdate& op) override { defer(op, op.target.weights); }
  void enqueue(const ops::RmspropUpdate& op) override { defer(op, op.target.weights); }

  backend::GeneralKernels& general() override { return *this; }
  void enqueue(const ops::Multiply& op) override { defer(op, op.output); }
  void enqueue(const ops::Squash& op) override { defer(op, op.output); }
  void enqueue(const ops::SquashGradient& op) override { defer(op, op.output); }
  void enqueue(const ops::Softmax& op) override { defer(op, op.output); }
  void enqueue(const ops::SoftmaxGradient& op) override { defer(op, op.output); }
  void enqueue(const ops::CopyColumns& op) override { defer(op, op.output); }
  void enqueue(const ops::SumAxis& op) override { defer(op, op.input); }
  void enqueue(const ops::RepeatAxis& op) override { defer(op, op.output); }

  backend::ImageKernels& images() override { return *this; }
  void enqueue(const ops::NormalizeImages& op) override { defer_layer(op, op.output); }
  void enqueue(const ops::Convolution& op) override { defer_layer(op, op.output); }
  void enqueue(const ops::ConvolutionInputGradient& op) override {
    defer_layer(op, op.output_gradient);
  }
  void enqueue(const ops::ConvolutionParameterGradient& op) override {
    defer_layer(op, op.output_gradient);
  }
  void enqueue(const ops::MaxPool& op) override { defer_layer(op, op.input); }
  void enqueue(const ops::MaxPoolGradient& op) override { defer_layer(op, op.input_gradient); }
  void enqueue(const ops::AveragePool& op) override { defer_layer(op, op.input); }
  void enqueue(const ops::AveragePoolGradient& op) override { defer_layer(op, op.input_gradient); }
  void enqueue(const ops::FixedBatchNorm& op) override { defer_layer(op, op.norm.input); }
  void enqueue(const ops::ChannelMoments& op) override { defer_layer(op, op.input); }
  void enqueue(const ops::BatchNorm& op) override { defer_layer(op, op.norm.input); }
  void enqueue(const ops::BatchNormGradientSums& op) override {
    defer_layer(op, op.gradient.input);
  }
  void enqueue(const ops::BatchNormGradient& op) override { defer_layer(op, op.gradient.input); }
  void enqueue(const ops::BlendStatistics& op) override { defer(op, op.running); }
  void enqueue(const ops::CountTopHits& op) override { defer(op, op.logits); }

  backend::SequenceKernels& sequences() override { return *this; }
  void enqueue(const ops::Embedding& op) override { defer_layer(op, op.output); }
  void enqueue(const ops::EmbeddingGradient& op) override { defer_layer(op, op.output_gradient); }
  void enqueue(const ops::LayerNorm& op) override { defer_layer(op, op.input); }
  void enqueue(const ops::LayerNormGradient& op) override { defer_layer(op, op.input); }
  void enqueue(const ops::LinearGelu& op) override { defer_layer(op, op.weight); }
  void enqueue(const ops::LinearInputGeluGradient& op) override { defer_layer(op, op.weight); }
  void enqueue(const ops::Attention& op) override { defer_layer(op, op.projections); }
  void enqueue(const ops::AttentionGradient& op) override {
    defer_layer(op, op.projection_gradient);
  }
  void enqueue(const ops::CachedAttention& op) override { defer_layer(op, op.cache); }

  void enqueue(const ops::Custom& op) override {
    if (!op.cpu) throw Error(op.name + std::string(": this op has no `cpu` function"));
    executor_->enqueue(lane_, make_task(op.cpu));
  }

 private:
  /// `gauge` stands for the size of the work.
  template <class Op>
  void defer(const Op& op, const TensorView& gauge) {
    executor_->enqueue(lane_, make_task([maths = maths_, op] { maths->run(op); }),
                       wake_for(gauge.elements()));
  }

  /// A rehearsed op goes its usual way, so it builds its plans and takes its scratch memory, but
  /// the workers and oneDNN skip its arithmetic.
  template <class Op>
  void defer_layer(const Op& op, const TensorView& gauge) {
    if (!backend::Rehearsal::is_on()) return defer(op, gauge);
    executor_->enqueue(lane_, make_task([maths = maths_, op] {
                         const backend::Rehearsal rehearsal;
                         maths->run(op);
                       }));
  }

  Executor* executor_;
  Lane lane_;
  Maths* maths_;
};

}  // namespace

std::unique_ptr<backend::Kernels> make_kernels(Executor& executor, Lane lane, Maths& maths) {
  return std::make_unique<CpuKernels>(executor, lane, maths);
}

}  // namespace millrace::cpu
