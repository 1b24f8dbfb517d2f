#pragma once

// What cuBLASLt's descriptors hold, and the arithmetic that they describe. Column-major throughout.

#include <cstddef>
#include <cstdint>

#include <cublasLt.h>

namespace millrace::mocks {

struct Layout {
  std::uint64_t rows, columns;
  std::int64_t leading;
  std::int64_t batch_stride = 0;
  std::int32_t batches = 1;
  std::int32_t type;
  std::int32_t order = CUBLASLT_ORDER_COL;
};

struct Operation {
  void* bias = nullptr;
  void* auxiliary = nullptr;
  std::int64_t auxiliary_leading = 0;
  std::int32_t compute_type, scale_type;
  std::int32_t pointer_mode = CUBLASLT_POINTER_MODE_HOST;
  std::int32_t transpose_a = CUBLAS_OP_N, transpose_b = CUBLAS_OP_N;
  std::int32_t bias_type = -1;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
};

struct Preference {
  std::uint64_t workspace = 0;
  std::uint32_t alignments[4] = {256, 256, 256, 256};  // A, B, C, D
  std::uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
};

/// The bits that cublasLtEpilogue_t's values are made of.
enum EpilogueBit : std::uint8_t {
  relu = 2,
  adds_bias = 4,
  relu_gradient = 8,
  gelu = 32,
  gelu_gradient = 64,
  has_auxiliary = 128,

  has_mask = relu | relu_gradient,
  reads_auxiliary = relu_gradient | gelu_gradient,
};

/// D = epilogue(alpha op(A) op(B) + beta C), with op(A) m by k and op(B) k by n.
struct Problem {
  Operation operation;
  Layout a, b, c, d;

  bool has(unsigned bits) const { return (operation.epilogue & bits) != 0; }
  std::size_t m() const { return d.rows; }
  std::size_t n() const { return d.columns; }
  std::size_t k() const { return operation.transpose_a == CUBLAS_OP_N ? a.columns : a.rows; }
};

/// The bytes of one matrix of a batch.
struct Operands {
  float alpha, beta;
  const std::byte *a, *b, *c;
  std::byte *d, *bias, *auxiliary;
  /// As PyTorch's maintainers have measured of the algorithms that split their sums.
  bool rounds_before_bias = false;
};

constexpr std::size_t element_bytes(std::int32_t type) {
  return type == CUDA_R_32F ? 4 : 2;
}

// Element `index` of a real type. They are hidden so that the product's own calls are inlined.
[[gnu::visibility("hidden")]] float load(const std::byte* data, std::int32_t type,
                                         std::size_t index);
[[gnu::visibility("hidden")]] void store(std::byte* data, std::int32_t type, std::size_t index,
                                         float value);

void multiply(const Problem& problem, const Operands& operands);

}  // namespace millrace::mocks
