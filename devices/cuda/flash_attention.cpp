#include <cmath>
#include <functional>
#include <limits>

#include <fmt/format.h>

#include <millrace/base/environment.hpp>
#include <millrace/devices/cuda/flash_attention.hpp>

namespace millrace::cuda {
namespace {

/// Where things lie in the memory beside a plan's workspace.
struct AttentionStaging {
  explicit AttentionStaging(const ops::Attention& op)
      : rows{op.output.shape[0], op.output.shape[2], op.output.shape[1]},
        row_sums(log_sums + cudnn::Library::whole_blocks(rows.elements() * sizeof(float))),
        query_sums(row_sums + (row_sums - log_sums)),
        end(query_sums + (op.output.elements() * sizeof(float))) {}

  static constexpr std::size_t seed = 0;
  static constexpr std::size_t offset = cudnn::alignment;
  static constexpr std::size_t log_sums = 256;
  Shape rows;
  std::size_t row_sums;  // from here on, only for a backward pass
  std::size_t query_sums;
  std::size_t end;
};

struct alignas(cudnn::alignment) HostScalar {
  float value;
};

/// The queries, keys or values of the first token.
const void* part_of(const ops::Attention& op, const TensorView& projections, int part) {
  if (!projections) return nullptr;
  const std::int64_t heads = part == 0 ? 0 : op.output.shape[2] + ((part - 1) * op.key_heads());
  return projections.slice(heads * projections.shape[3], {}).data;
}

}  // namespace

FlashAttention::FlashAttention(Gpu& gpu, const LaunchContext& context)
    : gpu_(gpu),
      context_(context),
      is_off_(is_switched_on("MILLRACE_OWN_KERNELS")),
      library_(gpu, context.stream) {}

ops::Attention FlashAttention::as_allowed(ops::Attention op) const {
  op.dropout.probability = cudnn::allowed_dropout(op.dropout.probability, library_.platform());
  return op;
}

const cudnn::Plan* FlashAttention::plan_for(const ops::Attention& op, cudnn::Pass pass,
                                            const cudnn::Library::Trial& trial) {
  const auto problem = cudnn::problem_of(op, pass, gpu_.options);
  if (is_off_ || !problem) return nullptr;
  const AttentionStaging staging(op);
  if (pass == cudnn::Pass::forward) return library_.plan_for(*problem, staging.row_sums, trial);
  return library_.plan_for(*problem, problem->adds ? staging.end : staging.query_sums, trial);
}

// The two paths draw different masks, so with dropout cuDNN gets both passes or neither.

bool FlashAttention::try_enqueue(const ops::Attention& op) {
  const ops::Attention allowed = as_allowed(op);
  const auto attend = [&](const cudnn::Plan& plan) { execute(plan, allowed); };
  const cudnn::Plan* plan = plan_for(allowed, cudnn::Pass::forward, std::cref(attend));
  if (plan == nullptr) return false;
  if (op.dropout.probability > 0) {
    StandIn gradient(gpu_, op.projections);
    const auto trial = [&](const cudnn::Plan& candidate) {
      execute(candidate, allowed, op.output, gradient.get());
    };
    if (plan_for(allowed, cudnn::Pass::input_gradient, std::cref(trial)) == nullptr) return false;
  }
  if (allowed.dropout.probability != op.dropout.probability) {
    gpu_.notice_once(fmt::format(
        "on this GPU flash attention drops only sixteenths, so its dropout is {} in place of {}; "
        "the other layers keep {}",
        allowed.dropout.probability, op.dropout.probability, op.dropout.probability));
  }
  attend(*plan);
  return true;
}

bool FlashAttention::try_enqueue(const ops::AttentionGradient& op) {
  const ops::Attention allowed = as_allowed(op.forward);
  if (op.forward.dropout.probability > 0) {
    const auto problem = cudnn::problem_of(allowed, cudnn::Pass::input_gradient, gpu_.options);
    if (!problem || !library_.has_plan(*problem)) return false;
  }
  const auto differentiate = [&](const cudnn::Plan& plan) {
    execute(plan, allowed, op.output_gradient, op.projection_gradient);
  };
  const cudnn::Plan* plan =
      plan_for(allowed, cudnn::Pass::input_gradient, std::cref(differentiate));
  if (plan != nullptr) differentiate(*plan);
  return plan != nullptr;
}

void FlashAttention::execute(const cudnn::Plan& plan, const ops::Attention& op,
                             const TensorView& output_gradient,
                             const TensorView& projection_gradient) {
  using enum cudnn::Role;
  const bool is_backward = static_cast<bool>(output_gradient);
  const bool drops = op.dropout.probability > 0;
  const AttentionStaging places(op);
  std::byte* staging = library_.staging(plan);

  SeedDropout seeding{op.dropout};
  if (drops) {
    seeding.seed = reinterpret_cast<std::int64_t*>(staging + AttentionStaging::seed);
    seeding.offset = reinterpret_cast<std::int64_t*>(staging + AttentionStaging::offset);
    run(context_, seeding);
  }
  // One plan serves with and without log sums, wherever they lie.
  const bool moves_sums = op.log_sums && !cudnn::is_aligned(op.log_sums);
  const TensorView sums =
      op.log_sums && !moves_sums
          ? op.log_sums
          : TensorView{staging + AttentionStaging::log_sums, places.rows, DType::f32};
  if (moves_sums && is_backward) run(context_, ops::Convert{op.log_sums, sums});

  const HostScalar scaling{1 / std::sqrt(static_cast<float>(op.output.shape[3]))};
  const HostScalar hidden{-std::numeric_limits<float>::infinity()};
  const HostScalar kept{1 - op.dropout.probability};
  const HostScalar boost{1 / kept.value};
  const bool sums_queries = is_backward && !gpu_.options.deterministic;
  library_.execute(plan, {{query, part_of(op, op.projections, 0)},
                          {key, part_of(op, op.projections, 1)},
                          {value, part_of(op, op.projections, 2)},
                          {output, op.output.data},
                          {log_sums, sums.data},
                          {seed, seeding.seed},
                          {offset, seeding.offset},
                          {attended_gradient, output_gradient.data},
                          {query_gradient, part_of(op, projection_gradient, 0)},
                          {key_gradient, part_of(op, projection_gradient, 1)},
                          {value_gradient, part_of(op, projection_gradient, 2)},
                          {row_sums, is_backward ? staging + places.row_sums : nullptr},
                          {query_sums, sums_queries ? staging + places.query_sums : nullptr},
                          {score_scale, &scaling},
                          {hidden_score, op.causal ? &hidden : nullptr},
                          {kept_share, is_backward ? &kept : nullptr},
                          {dropout_scale, drops ? &boost : nullptr}});
  if (moves_sums && !is_backward) run(context_, ops::Convert{sums, op.log_sums});
}

}  // namespace millrace::cuda
