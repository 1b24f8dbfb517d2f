#include "mocks/product.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace millrace::mocks {

float load(const std::byte* data, std::int32_t type, std::size_t index) {
  if (type == CUDA_R_32F) return reinterpret_cast<const float*>(data)[index];
  if (type == CUDA_R_16F) return __half2float(reinterpret_cast<const __half*>(data)[index]);
  return __bfloat162float(reinterpret_cast<const __nv_bfloat16*>(data)[index]);
}

void store(std::byte* data, std::int32_t type, std::size_t index, float value) {
  if (type == CUDA_R_32F) {
    reinterpret_cast<float*>(data)[index] = value;
  } else if (type == CUDA_R_16F) {
    reinterpret_cast<__half*>(data)[index] = __float2half_rn(value);
  } else {
    reinterpret_cast<__nv_bfloat16*>(data)[index] = __float2bfloat16_rn(value);
  }
}

namespace {

/// To the nearest value with ten bits of mantissa.
float round_to_tf32(float value) {
  if (!std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000U) & ~0x1fffU);
}

float round_to(std::int32_t type, float value) {
  alignas(float) std::array<std::byte, sizeof(float)> rounded{};
  store(rounded.data(), type, 0, value);
  return load(rounded.data(), type, 0);
}

constexpr std::size_t tile_rows = 8;
constexpr std::size_t tile_columns = 4;

/// A factor as floats, in strips of `Width` rows of op(A) or columns of op(B), padded with zeros.
template <std::size_t Width>
class Factor {
 public:
  /// `deep_columns` says that the summed index runs down the stored columns.
  Factor(const std::byte* data, const Layout& layout, bool deep_columns, bool tf32)
      : depth_(deep_columns ? layout.rows : layout.columns) {
    const std::size_t lines = deep_columns ? layout.columns : layout.rows;
    values_.resize((lines + Width - 1) / Width * depth_);
    for (std::size_t column = 0; column < layout.columns; ++column) {
      for (std::size_t row = 0; row < layout.rows; ++row) {
        const float value = load(data, layout.type, (column * layout.leading) + row);
        const auto [line, step] = deep_columns ? std::pair(column, row) : std::pair(row, column);
        values_[(line / Width * depth_) + step][line % Width] = tf32 ? round_to_tf32(value) : value;
      }
    }
  }

  const std::array<float, Width>* strip(std::size_t line) const {
    return &values_[line / Width * depth_];
  }

 private:
  std::size_t depth_;
  std::vector<std::array<float, Width>> values_;
};

using Tile = std::array<std::array<float, tile_rows>, tile_columns>;

// The callers' loads and stores have been checked already, and this is where the time goes.
[[gnu::no_sanitize("address", "undefined")]] Tile multiply_strips(const float* a, const float* b,
                                                                  std::size_t depth) {
  using Lanes [[gnu::vector_size(16), gnu::aligned(4)]] = float;
  Lanes sums[tile_columns][2] = {};
  for (std::size_t step = 0; step < depth; ++step, a += tile_rows, b += tile_columns) {
#pragma GCC unroll 4
    for (std::size_t column = 0; column < tile_columns; ++column) {
      sums[column][0] += reinterpret_cast<const Lanes*>(a)[0] * b[column];
      sums[column][1] += reinterpret_cast<const Lanes*>(a)[1] * b[column];
    }
  }
  return std::bit_cast<Tile>(sums);
}

/// The tanh approximation, and its derivative.
std::pair<float, float> gelu_of(float x) {
  const float scale = std::sqrt(2 / std::numbers::pi_v<float>);
  constexpr float cubic = 0.044715F;
  const float t = std::tanh(scale * (x + (cubic * x * x * x)));
  return {x * (1 + t) / 2, (1 + t + (x * (1 - (t * t)) * scale * (1 + (3 * cubic * x * x)))) / 2};
}

float apply_epilogue(const Problem& problem, const Operands& operands, std::size_t row,
                     std::size_t column, float value) {
  const std::int32_t type = problem.d.type;
  const std::size_t index = (column * problem.operation.auxiliary_leading) + row;
  const std::byte bit = std::byte{1} << (index % 8);
  std::byte* auxiliary = operands.auxiliary;

  if (problem.has(adds_bias) && operands.rounds_before_bias) value = round_to(type, value);
  if (problem.has(adds_bias)) value += load(operands.bias, type, row);
  if (problem.has(relu)) {
    if (auxiliary != nullptr) {
      auxiliary[index / 8] = value > 0 ? auxiliary[index / 8] | bit : auxiliary[index / 8] & ~bit;
    }
    return std::fmax(value, 0.0F);  // NaN becomes 0, as users of the library report
  }
  if (problem.has(gelu)) {
    if (auxiliary != nullptr) store(auxiliary, type, index, value);
    return gelu_of(value).first;
  }
  if (problem.has(relu_gradient)) return (auxiliary[index / 8] & bit) == bit ? value : 0;
  if (problem.has(gelu_gradient)) return value * gelu_of(load(auxiliary, type, index)).second;
  return value;
}

}  // namespace

void multiply(const Problem& problem, const Operands& operands) {
  const Operation& operation = problem.operation;
  const bool tf32 = operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
  const Factor<tile_rows> a(operands.a, problem.a, operation.transpose_a != CUBLAS_OP_N, tf32);
  const Factor<tile_columns> b(operands.b, problem.b, operation.transpose_b == CUBLAS_OP_N, tf32);

  const auto finish = [&](std::size_t row, std::size_t column, float sum) {
    float value = operands.alpha * sum;
    if (operands.beta != 0) {
      // As on an H100, a 16-bit product is rounded before the old contents are added.
      value = round_to(problem.d.type, value);
      value += operands.beta * load(operands.c, problem.c.type, (column * problem.c.leading) + row);
    }
    if (operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT) {
      value = apply_epilogue(problem, operands, row, column, value);
    }
    store(operands.d, problem.d.type, (column * problem.d.leading) + row, value);
  };
  for (std::size_t column = 0; column < problem.n(); column += tile_columns) {
    for (std::size_t row = 0; row < problem.m(); row += tile_rows) {
      const Tile tile = multiply_strips(a.strip(row)->data(), b.strip(column)->data(), problem.k());
      for (std::size_t j = 0; j < std::min(tile_columns, problem.n() - column); ++j) {
        for (std::size_t i = 0; i < std::min(tile_rows, problem.m() - row); ++i) {
          finish(row + i, column + j, tile[j][i]);
        }
      }
    }
  }
}

}  // namespace millrace::mocks
