#include <cstring>
#include <string>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/op_cost.hpp>
#include <millrace/devices/backend/warm_up.hpp>
#include <millrace/devices/cpu/convolution/fft.hpp>
#include <millrace/devices/cpu/stream.hpp>

namespace millrace::cpu {
namespace {

/// The ops of layers and losses that take long. In a warm-up they go their usual way, so they build
/// their plans and take their scratch memory, but the workers and oneDNN skip their arithmetic.
template <class Op>
concept SkippedInWarmUp =
    ops::OneOf<Op, ops::Linear, ops::LinearInputGradient, ops::LinearParameterGradient,
               ops::BatchedMatmul, ops::Upsample, ops::UpsampleGradient, ops::CrossEntropy,
               ops::NormalizeImages, ops::Convolution, ops::ConvolutionInputGradient,
               ops::ConvolutionParameterGradient, ops::MaxPool, ops::MaxPoolGradient,
               ops::AveragePool, ops::AveragePoolGradient, ops::FixedBatchNorm, ops::ChannelMoments,
               ops::BatchNorm, ops::BatchNormGradientSums, ops::BatchNormGradient, ops::Embedding,
               ops::EmbeddingGradient, ops::LayerNorm, ops::LayerNormGradient, ops::LinearGelu,
               ops::LinearInputGeluGradient, ops::Gate, ops::GateGradient, ops::Rotary,
               ops::Attention, ops::AttentionGradient, ops::CachedAttention>;

/// Work is worth a wake-up of its own if the workers would share it out: a few large tensors, or a
/// large matmul.
template <class Body>
void enqueue_work(Executor& executor, StreamKind kind, const backend::Cost& cost, Body body) {
  constexpr double least_bytes = 4 * Workers::least_shared_elements * sizeof(float);
  CallTask task(std::move(body));
  const bool is_brief = cost.bytes < least_bytes && cost.flops <= 2 * largest_small_matmul;
  task.is_brief = is_brief;
  executor.enqueue(kind, std::move(task), is_brief ? Wake::later : Wake::now);
}

}  // namespace

template <class Op>
void CpuStream::defer(const Op& op) {
  Kernels* kernels = device_->kernels.get();
  if constexpr (SkippedInWarmUp<Op>) {
    if (backend::WarmUp::is_on()) {
      return device_->executor->enqueue(kind(), CallTask([kernels, op] {
                                          const backend::WarmUp warming_up;
                                          kernels->run(op);
                                        }));
    }
  }
  enqueue_work(*device_->executor, kind(), backend::Cost::of(op),
               [kernels, op] { kernels->run(op); });
}

void CpuStream::defer(const ops::Custom& op) {
  if (!op.cpu) throw Error(op.name + std::string(": this op has no `cpu` function"));
  device_->executor->enqueue(kind(), CallTask(op.cpu));
}

bool CpuStream::fuses_pool(const TensorView& input, std::int64_t out,
                           const ops::Window& window) const {
  return suits_fft(input, out, window);
}

void CpuStream::enqueue(ops::Any any) {
  any.visit([this](const auto& op) { this->defer(op); });
}

void CpuStream::enqueue_copy(const void* from, void* to, std::size_t bytes) {
  enqueue_work(*device_->executor, kind(), {2 * static_cast<double>(bytes)},
               [=] { std::memmove(to, from, bytes); });
}

void CpuStream::enqueue_all_reduce(const TensorView& values) {
  if (device_->collective) device_->collective->all_reduce(device_->rank, values);
}

}  // namespace millrace::cpu
