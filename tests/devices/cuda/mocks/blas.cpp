// cuBLASLt's handles, heuristic and product.

#include <array>
#include <bit>
#include <utility>

#include "mocks/blas_rules.hpp"
#include "mocks/overlap.hpp"
#include "mocks/stream.hpp"

using namespace millrace::mocks;

// NOLINTNEXTLINE(readability-identifier-naming): the header's name for it.
struct cublasLtContext {
  int device;
};

namespace {

/// It relies on everything that the heuristic was allowed to assume.
struct Algorithm {
  std::uint64_t problem;
  std::uint32_t workspace;
  std::uint32_t splits;                     // not 0 if it may cut its sums into parts
  std::array<std::uint32_t, 6> alignments;  // A, B, C, D, bias, auxiliary
  std::array<std::int32_t, 6> unused;
};

std::uint64_t fingerprint(const Problem& problem) {
  const Operation& operation = problem.operation;
  millrace::Random hash(operation.epilogue);
  hash = hash.fork(operation.compute_type).fork(operation.transpose_a).fork(operation.transpose_b);
  for (const Layout& layout : {problem.a, problem.b, problem.c, problem.d}) {
    hash = hash.fork(layout.type).fork(layout.rows).fork(layout.columns).fork(layout.leading);
    hash = hash.fork(layout.batches).fork(layout.batch_stride);
  }
  return hash.fork(operation.auxiliary_leading).key();
}

/// Up to `most`.
std::uint32_t alignment_of(const void* pointer, std::uint64_t most) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(pointer) | most);
}

Algorithm choose(const Problem& problem, const Preference& preference) {
  const auto& [a, b, c, d] = preference.alignments;
  return {
      .problem = fingerprint(problem),
      .workspace = static_cast<std::uint32_t>(std::min<std::uint64_t>(preference.workspace, 4096)),
      .splits = preference.reduction_schemes,
      .alignments = {a, b, c, d, alignment_of(problem.operation.bias, 16),
                     alignment_of(problem.operation.auxiliary, 16)}};
}

Problem describe(const Call& call, cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                 const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
  if (handle == nullptr || operation == nullptr || std::ranges::count(layouts, nullptr) > 0) {
    call.breach("a handle or a descriptor is null");
  }
  call.require_current(handle->device, "the handle");
  const auto layout = [&](int index) { return *reinterpret_cast<const Layout*>(layouts[index]); };
  const Problem problem{*reinterpret_cast<const Operation*>(operation), layout(0), layout(1),
                        layout(2), layout(3)};
  check(call, problem);
  return problem;
}

/// Gathers the memory that one product uses.
class Footprint {
 public:
  explicit Footprint(const Call& call) : call_(call) {}

  std::byte* add(const void* pointer, std::size_t bytes, std::uint64_t alignment, Use use) {
    if (alignment_of(pointer, 256) < std::min<std::uint64_t>(alignment, 256)) {
      call_.breach("a pointer lacks the " + std::to_string(alignment) +
                   "-byte alignment that the algorithm assumes");
    }
    const Range range = resolve(call_, call_.current_device(), pointer, bytes, use);
    if (range.allocation->device == pinned) call_.breach("an operand is in host memory");
    ranges_.push_back(range);
    return range.data();
  }

  /// The gaps between columns are not used.
  std::byte* add(const void* pointer, const Layout& layout, int batch, std::uint64_t alignment,
                 Use use) {
    const std::size_t size = element_bytes(layout.type);
    const bool dense = std::cmp_equal(layout.leading, layout.rows);
    const std::size_t bytes = layout.rows * (dense ? layout.columns : 1) * size;
    const auto* start =
        static_cast<const std::byte*>(pointer) + (batch * layout.batch_stride * size);
    std::byte* data = add(start, bytes, batch == 0 ? std::max(alignment, size) : size, use);
    for (std::size_t column = 1; !dense && column < layout.columns; ++column) {
      add(start + (column * layout.leading * size), bytes, size, use);
    }
    return data;
  }

  std::vector<Range> take() {
    require_apart(call_, ranges_);
    return std::move(ranges_);
  }

 private:
  const Call& call_;
  std::vector<Range> ranges_;
};

void add_epilogue(Footprint& footprint, const Problem& problem, const Algorithm& algorithm,
                  Operands& operands) {
  const Operation& operation = problem.operation;
  const std::size_t size = element_bytes(problem.d.type);
  if (problem.has(adds_bias)) {
    operands.bias =
        footprint.add(operation.bias, problem.m() * size, algorithm.alignments[4], Use::read);
  }
  if (problem.has(has_auxiliary)) {
    const std::size_t elements = operation.auxiliary_leading * problem.n();
    operands.auxiliary = footprint.add(
        operation.auxiliary, problem.has(has_mask) ? elements / 8 : elements * size,
        algorithm.alignments[5], problem.has(reads_auxiliary) ? Use::read : Use::write);
  }
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  Call call(__func__);
  call.require_no_half_launch(call.current_device());
  if (call.begin(call.current_device()) != cudaSuccess) return CUBLAS_STATUS_ALLOC_FAILED;
  *handle = new cublasLtContext{call.current_device()};
  ++machine().counters.live_handles;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  // It is documented to synchronise the device.
  Call call(__func__);
  call.require_current(handle->device, "the handle");
  call.require_no_half_launch(handle->device);
  drain(call, handle->device);
  delete handle;
  --machine().counters.live_handles;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int requested,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* returned) {
  Call call(__func__);
  const Problem problem = describe(call, handle, operation, {a, b, c, d});
  if (requested <= 0 || preference == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
  if (call.begin(handle->device) != cudaSuccess) return CUBLAS_STATUS_INTERNAL_ERROR;
  *returned = 0;
  // The header allows both ways of finding nothing.
  const bool odd = ++machine().counters.heuristic_queries % 2 == 1;
  if (!has_algorithm(problem)) return odd ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;

  for (; *returned < std::min(requested, 3); ++*returned) {
    const Algorithm algorithm = choose(problem, *reinterpret_cast<const Preference*>(preference));
    results[*returned] = {.algo = std::bit_cast<cublasLtMatmulAlgo_t>(algorithm),
                          .workspaceSize = algorithm.workspace,
                          .state = CUBLAS_STATUS_SUCCESS,
                          .wavesCount = 1};
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  Call call(__func__);
  const auto queue = Stream::find_current(call, stream);
  const Problem problem =
      describe(call, handle, operation, {a_layout, b_layout, c_layout, d_layout});
  if (algo == nullptr && !has_algorithm(problem)) return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto algorithm = algo == nullptr ? choose(problem, {}) : std::bit_cast<Algorithm>(*algo);
  if (algorithm.problem != fingerprint(problem)) {
    call.breach("the heuristic did not return this algorithm for this problem");
  }
  if (workspace_bytes < algorithm.workspace) call.breach("the workspace is too small");
  if (d == a || d == b) call.breach("the output overwrites a factor");
  if (d == c && (problem.c.leading != problem.d.leading ||
                 problem.c.batch_stride != problem.d.batch_stride)) {
    call.breach("in place, C must be like D");
  }
  if (queue->begin(call) != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;

  Footprint footprint(call);
  std::byte* scratch = nullptr;
  if (workspace_bytes > 0) {
    require_room(call, workspace, workspace_bytes);
    scratch = footprint.add(workspace, algorithm.workspace, 256, Use::write);
  }
  std::vector<Operands> batches(problem.d.batches);
  for (int batch = 0; Operands& operands : batches) {
    operands.alpha = *static_cast<const float*>(alpha);
    operands.rounds_before_bias = algorithm.splits != 0;
    operands.beta = *static_cast<const float*>(beta);
    operands.a = footprint.add(a, problem.a, batch, algorithm.alignments[0], Use::read);
    operands.b = footprint.add(b, problem.b, batch, algorithm.alignments[1], Use::read);
    const bool in_place = operands.beta != 0 && c == d;
    const auto alignment =
        std::max(algorithm.alignments[3], in_place ? algorithm.alignments[2] : 0U);
    operands.c = operands.d = footprint.add(d, problem.d, batch, alignment, Use::write);
    if (operands.beta != 0 && !in_place) {
      operands.c = footprint.add(c, problem.c, batch, algorithm.alignments[2], Use::read);
    }
    add_epilogue(footprint, problem, algorithm, operands);
    ++batch;
  }

  ++machine().counters.products;
  const auto compute = [=] {
    std::fill_n(scratch, algorithm.workspace, std::byte{0xff});
    for (const Operands& operands : batches) multiply(problem, operands);
  };
  queue->enqueue({call.name(), footprint.take(), unlocked(compute), call.effect()});
  return CUBLAS_STATUS_SUCCESS;
}
