#include <algorithm>

#include <millrace/devices/cuda/plain_attention.hpp>

namespace millrace::cuda {
namespace {

constexpr int query_part = 0;
constexpr int key_part = 1;
constexpr int value_part = 2;
/// A batch may become one axis of a grid.
constexpr std::int64_t most_batches = 65535;

}  // namespace

PlainAttention::PlainAttention(const LaunchContext& context, CublasLt& cublas,
                               const ops::Attention& op, std::size_t budget_bytes)
    : context_(context),
      cublas_(cublas),
      op_(op),
      samples_(op.output.shape[0]),
      length_(op.output.shape[1]),
      heads_(op.output.shape[2]),
      key_heads_(op.key_heads()),
      head_size_(op.output.shape[3]),
      pitch_((length_ + 7) / 8 * 8),
      spans_samples_(samples_ > key_heads_),
      group_size_(std::clamp(static_cast<std::int64_t>(budget_bytes / bytes_per_head()),
                             std::int64_t{1},
                             std::min(std::max(samples_, key_heads_), most_batches))) {}

std::size_t PlainAttention::bytes_per_head() const {
  return length_ * pitch_ * 2 * (sizeof(float) + size_of(op_.output.type));
}

std::size_t PlainAttention::workspace_bytes() const {
  return group_size_ * bytes_per_head();
}

template <class Body>
void PlainAttention::for_each_group(std::byte* workspace, Body body) const {
  const std::int64_t spanned = std::max(samples_, key_heads_);
  const std::int64_t sharing = heads_ / key_heads_;
  for (std::int64_t other = 0; other < samples_ * heads_ / spanned; ++other) {
    for (std::int64_t first = 0; first < spanned; first += group_size_) {
      const Shape shape{std::min(group_size_, spanned - first), length_, pitch_};
      std::byte* unused = workspace;
      const auto take = [&](DType type) {
        const TensorView taken{unused, shape, type};
        unused += taken.bytes();
        return taken;
      };
      body(AttentionSoftmaxGradient{
          {.attention = op_,
           .first = spans_samples_
                        ? (first * heads_) + other
                        : (other / sharing * heads_) + (first * sharing) + (other % sharing),
           .step = spans_samples_ ? heads_ : sharing,
           .scores = take(DType::f32),
           .probabilities = take(op_.output.type)},
          take(DType::f32),
          take(op_.output.type)});
    }
  }
}

PlainAttention::Batch PlainAttention::heads_of(const AttentionSoftmax& group,
                                               const TensorView& tensor, int part) const {
  const std::int64_t token = tensor.elements() / (samples_ * length_);
  const std::int64_t sharing = heads_ / key_heads_;
  const std::int64_t head = group.first % heads_;
  const std::int64_t place =
      part == query_part ? head : heads_ + ((part - key_part) * key_heads_) + (head / sharing);
  const std::int64_t step = (part == query_part ? sharing : 1) * head_size_;
  const std::int64_t offset = (group.first / heads_ * length_ * token) + (place * head_size_);
  return {tensor.slice(offset, {length_, head_size_}),
          {token, spans_samples_ ? length_ * token : step}};
}

PlainAttention::Batch PlainAttention::squares_of(const TensorView& scores) const {
  return {scores.slice(0, {length_, length_}), {pitch_, length_ * pitch_}};
}

void PlainAttention::multiply(const AttentionSoftmax& group, const Batch& left, const Batch& right,
                              const Batch& output, bool accumulate) const {
  cublas_.enqueue({.left = left.first,
                   .right = right.first,
                   .output = output.first,
                   .left_transposed = left.is_transposed,
                   .right_transposed = right.is_transposed,
                   .accumulate = accumulate,
                   .batches = group.scores.shape[0],
                   .strides = {left.strides, right.strides, output.strides}});
}

void PlainAttention::forward(std::byte* workspace) const {
  for_each_group(workspace, [&](const AttentionSoftmaxGradient& both) {
    const AttentionSoftmax& group = both.forward;
    const auto input = [&](int part) { return heads_of(group, op_.projections, part); };
    multiply(group, input(query_part), input(key_part).transposed(), squares_of(group.scores));
    run(context_, group);
    multiply(group, squares_of(group.probabilities), input(value_part),
             heads_of(group, op_.output));
  });
}

void PlainAttention::backward(const TensorView& output_gradient,
                              const TensorView& projection_gradient, std::byte* workspace) const {
  for_each_group(workspace, [&](const AttentionSoftmaxGradient& both) {
    const AttentionSoftmax& group = both.forward;
    const auto input = [&](int part) { return heads_of(group, op_.projections, part); };
    const auto result = [&](int part) { return heads_of(group, projection_gradient, part); };
    const Batch incoming = heads_of(group, output_gradient);
    const Batch score_gradient = squares_of(both.score_gradient);
    multiply(group, input(query_part), input(key_part).transposed(), squares_of(group.scores));
    multiply(group, incoming, input(value_part).transposed(),
             squares_of(both.probability_gradient));
    run(context_, both);
    multiply(group, score_gradient, input(key_part), result(query_part));
    // The heads that share a key head come in their order, and the first starts its sums.
    const bool adds = group.first % (heads_ / key_heads_) > 0;
    multiply(group, score_gradient.transposed(), input(query_part), result(key_part), adds);
    multiply(group, squares_of(group.probabilities).transposed(), incoming, result(value_part),
             adds);
  });
}

}  // namespace millrace::cuda
