#include "mocks/blas_rules.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace millrace::mocks {
namespace {

void require(const Call& call, bool kept, const char* rule) {
  if (!kept) call.breach(rule);
}

void check_shapes(const Call& call, const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  for (const Layout& layout : {a, b, c, d}) {
    require(call, layout.order == CUBLASLT_ORDER_COL, "every matrix must be column-major");
    require(call, layout.rows > 0 && layout.columns > 0, "a matrix is empty");
    require(call, std::cmp_greater_equal(layout.leading, layout.rows),
            "a leading dimension is less than its row count");
    require(call, layout.batches == d.batches && d.batches > 0, "the batch counts differ");
  }
  const auto extents = [&](const Layout& layout, std::int32_t transpose) {
    require(call, transpose == CUBLAS_OP_N || transpose == CUBLAS_OP_T, "unknown transpose");
    return transpose == CUBLAS_OP_N ? std::pair(layout.rows, layout.columns)
                                    : std::pair(layout.columns, layout.rows);
  };
  require(call,
          extents(a, operation.transpose_a) == std::pair(problem.m(), problem.k()) &&
              extents(b, operation.transpose_b) == std::pair(problem.k(), problem.n()) &&
              c.rows == d.rows && c.columns == d.columns,
          "the shapes do not fit together");
}

void check_types(const Call& call, const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  const bool tf32 = operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
  require(call,
          tf32 || operation.compute_type == CUBLAS_COMPUTE_32F ||
              operation.compute_type == CUBLAS_COMPUTE_32F_PEDANTIC,
          "products must accumulate in f32");
  require(
      call,
      operation.scale_type == CUDA_R_32F && operation.pointer_mode == CUBLASLT_POINTER_MODE_HOST,
      "alpha and beta must be floats on the host");
  require(call,
          (a.type == CUDA_R_32F || a.type == CUDA_R_16F || a.type == CUDA_R_16BF) &&
              b.type == a.type && c.type == d.type && (d.type == a.type || d.type == CUDA_R_32F),
          "no product has this combination of types");
  require(call, !tf32 || a.type == CUDA_R_32F, "TF32 is for f32 inputs");
  require(call, operation.bias_type == -1 || operation.bias_type == d.type,
          "the bias must have the output's type");
}

void check_epilogue(const Call& call, const Problem& problem) {
  static constexpr std::array epilogues = {
      CUBLASLT_EPILOGUE_DEFAULT,   CUBLASLT_EPILOGUE_RELU,          CUBLASLT_EPILOGUE_RELU_AUX,
      CUBLASLT_EPILOGUE_BIAS,      CUBLASLT_EPILOGUE_RELU_BIAS,     CUBLASLT_EPILOGUE_RELU_AUX_BIAS,
      CUBLASLT_EPILOGUE_DRELU,     CUBLASLT_EPILOGUE_GELU,          CUBLASLT_EPILOGUE_GELU_AUX,
      CUBLASLT_EPILOGUE_GELU_BIAS, CUBLASLT_EPILOGUE_GELU_AUX_BIAS, CUBLASLT_EPILOGUE_DGELU};
  const Operation& operation = problem.operation;
  require(call, std::ranges::count(epilogues, operation.epilogue) == 1,
          "this epilogue has no mock");
  require(call, problem.has(adds_bias) == (operation.bias != nullptr),
          "the bias pointer must be set exactly if the epilogue uses it");
  require(call, problem.has(has_auxiliary) == (operation.auxiliary != nullptr),
          "the auxiliary pointer must be set exactly if the epilogue uses it");
  if (!problem.has(has_auxiliary)) return;
  require(call,
          operation.auxiliary_leading % (problem.has(has_mask) ? 128 : 8) == 0 &&
              std::cmp_greater_equal(operation.auxiliary_leading, problem.m()),
          "the auxiliary leading dimension must cover the rows, in steps of 8, or 128 for a mask");
  require(call, problem.d.batches == 1, "a batched auxiliary buffer has no mock yet");
}

}  // namespace

void check(const Call& call, const Problem& problem) {
  check_shapes(call, problem);
  check_types(call, problem);
  check_epilogue(call, problem);
}

bool has_algorithm(const Problem& problem) {
  if (problem.a.type == CUDA_R_16BF && machine().settings.capability < 80) return false;
  switch (machine().settings.heuristic) {
    case Heuristic::usual:
      return problem.a.type == problem.d.type || !problem.has(reads_auxiliary);
    case Heuristic::plain:
      return problem.operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT;
    default:
      return false;
  }
}

}  // namespace millrace::mocks
