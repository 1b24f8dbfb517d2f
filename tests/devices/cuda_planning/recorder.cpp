#include "recorder.hpp"

#include <array>
#include <map>
#include <ranges>
#include <utility>
#include <vector>

namespace millrace::testing {
namespace {

using cuda::cudnn::problem_of;

class RecordingStream final : public Stream {
 public:
  RecordingStream(const DeviceOptions& options, Recording& recording)
      : Stream(StreamKind::compute), options_(options), recording_(recording) {}

  EventPtr record(Timing) override { return nullptr; }
  void wait(const Event&) override {}

 private:
  void enqueue(ops::Any any) override {
    any.visit([this](const auto& op) { this->note(op); });
  }
  void enqueue_copy(const void*, void*, std::size_t) override {}
  void enqueue_all_reduce(const TensorView&) override {}

  void note(const ops::Convolution& op) { add(op, static_cast<bool>(op.bias)); }
  void note(const ops::ConvolutionInputGradient& op) { add(op, op.accumulate); }
  void note(const ops::ConvolutionParameterGradient& op) { add(op, false); }
  void note(const auto& /*needs_no_plan*/) {}

  /// A 1x1 convolution with stride 1 goes to cuBLASLt, unless it `adds` to a real tensor.
  void add(const auto& op, bool adds) {
    if (adds || op.window != ops::Window{}) recording_.problems.insert(problem_of(op, options_));
  }

  DeviceOptions options_;
  Recording& recording_;
};

/// All its tensors share one address, which nothing reads.
class HollowTape final : public Tape {
 public:
  HollowTape(const Parameters& parameters, Stream& stream, DType real, bool trains,
             std::int64_t samples)
      : parameters_(parameters), stream_(stream), real_(real), trains_(trains), samples_(samples) {}

  static Tensor hollow(const Shape& shape, DType type) {
    alignas(256) static std::byte nowhere;
    return {{&nowhere, shape, type}, nullptr};
  }

  void go_back() {
    for (const auto& [shape, backward] : entries_ | std::views::reverse) {
      backward(*this, hollow(shape, real_));
    }
  }

  Stream& stream() override { return stream_; }
  bool is_training() const override { return trains_; }
  DType real() const override { return real_; }
  Tensor take(const Shape& shape, DType type) override { return hollow(shape, type); }
  TensorView weights(Parameter parameter) const override { return view(parameter, real_); }
  TensorView wide_weights(Parameter parameter) const override {
    return view(parameter, DType::f32);
  }
  bool learns(Parameter parameter) const override { return trains_ && parameter; }
  ops::Observation observation_of(Parameter statistic) const override {
    return {wide_weights(statistic), wide_weights(statistic)};
  }
  bool shares_statistics() const override { return false; }
  void sum_over_replicas(const TensorView&) override {}
  TensorView sample_keys() const override { return hollow({samples_}, DType::i64); }
  std::uint32_t next_random_site() override { return 0; }

  Value record(Tensor output, std::initializer_list<Value>, std::initializer_list<Parameter>,
               Backward backward) override {
    if (!trains_) return {std::move(output)};
    entries_.emplace_back(output.shape, std::move(backward));
    return {std::move(output), static_cast<int>(entries_.size()) - 1};
  }
  void add_gradient(const Value& input, Tensor gradient) override {
    gradients_[input.entry] = std::move(gradient);
  }
  Tensor reclaim_gradient(const Value& input) override {
    return input.wants_gradient() ? gradients_[input.entry] : Tensor{};
  }
  ParameterGradient gradient_of(Parameter parameter) override { return {wide_weights(parameter)}; }

 private:
  TensorView view(Parameter parameter, DType type) const {
    if (!parameter) return {};
    const Parameters::Entry& entry = parameters_.entries().at(parameter.index);
    const Shape& shape = entry.shape;
    if (entry.kind != ParameterKind::filter) return hollow(shape, type);
    return hollow({shape[0], shape[2], shape[3], shape[1]}, type);
  }

  const Parameters& parameters_;
  Stream& stream_;
  DType real_;
  bool trains_;
  std::int64_t samples_;
  std::vector<std::pair<Shape, Backward>> entries_;
  std::map<int, Tensor> gradients_;  // by entry
};

}  // namespace

void record_pass(const Model& model, const Shape& batch, DType real, const DeviceOptions& options,
                 bool trains, Recording& recording) {
  RecordingStream stream(options, recording);
  HollowTape tape(model.parameters, stream, real, trains, batch[0]);
  model.forward(tape, {HollowTape::hollow(batch, DType::u8)});
  tape.go_back();
}

}  // namespace millrace::testing
