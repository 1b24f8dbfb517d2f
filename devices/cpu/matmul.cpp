#include <algorithm>

#include <millrace/devices/cpu/convolution/loops.hpp>
#include <millrace/devices/cpu/denormals.hpp>
#include <millrace/devices/cpu/loops.hpp>
#include <millrace/devices/cpu/matmul.hpp>
#include <millrace/devices/cpu/onednn.hpp>

namespace millrace::cpu {
namespace {

/// As measured against oneDNN. With AVX2 the packed matmul always wins. With AVX-512 it wins where
/// oneDNN has to transpose the weights.
bool packs_faster(const Matmul& matmul) {
  constexpr std::int64_t avx2_lanes = 8;
  const std::int64_t lanes = loops::panel_width() / 2;
  return lanes == avx2_lanes || (lanes > avx2_lanes && matmul.transposed == Transposed::right);
}

/// For few rows, as in generating text. Memory sets the pace, so each thread reads its own rows of
/// the weights, once and where they lie.
void multiply_few_rows(const Matmul& matmul, Workers& workers, const Finish& finish) {
  const std::int64_t step =
      std::max<std::int64_t>(Workers::part_elements / matmul.depth / 16, 1) * 16;
  workers.run((matmul.columns + step - 1) / step, [&](std::int64_t part) {
    const FlushDenormals flush;
    const std::int64_t first = part * step;
    const std::int64_t count = std::min(step, matmul.columns - first);
    multiply_columns(matmul, first, count);
    if (!finish) return;
    for (std::int64_t row = 0; row < matmul.rows; ++row) {
      finish((row * matmul.columns) + first, count);
    }
  });
}

bool has_few_rows(const Matmul& matmul) {
  constexpr std::int64_t most_few_rows = 64;
  return matmul.transposed == Transposed::right && matmul.rows <= most_few_rows &&
         matmul.columns * matmul.depth >= Workers::least_shared_elements;
}

}  // namespace

Matmul first_matmul(const ops::BatchedMatmul& op, const float* left, const float* right,
                    float* result) {
  Matmul matmul{left, right, result, op.output.shape[1], op.output.shape[2], op.depth()};
  if (op.left_transposed) matmul.transposed = Transposed::left;
  if (op.right_transposed) matmul.transposed = Transposed::right;
  return matmul;
}

bool is_small_matmul(const Matmul& matmul) {
  return matmul.rows * matmul.columns <= largest_small_matmul / matmul.depth;
}

std::int64_t work_floats(const Matmul& matmul, int threads) {
  if (has_few_rows(matmul) || is_small_matmul(matmul)) return 0;
  return packs_faster(matmul) ? packed_floats(threads) : OneDnn::work_floats(matmul, threads);
}

void multiply(const Matmul& matmul, Workers& workers, Scratch& scratch, OneDnn& library,
              const Finish& finish) {
  const FlushDenormals flush;
  if (has_few_rows(matmul)) {
    multiply_few_rows(matmul, workers, finish);
    return;
  }
  const auto rectify = [&](std::int64_t first, std::int64_t count) {
    loops::relu(matmul.result + first, count, matmul.result + first);
  };
  const Finish last = matmul.relu ? Finish(rectify) : finish;
  const bool is_small = is_small_matmul(matmul);
  if (!is_small && packs_faster(matmul)) {
    multiply_packed(matmul, workers, scratch, last);
    return;
  }
  if (matmul.left_sums != nullptr) {
    loops::add_rows(matmul.left, matmul.depth, matmul.rows, matmul.left_sums);
  }
  if (is_small) {
    multiply_small(matmul);
    if (finish) finish(0, matmul.rows * matmul.columns);
    return;
  }
  library.run(matmul);
  if (!last) return;
  workers.split(matmul.rows * matmul.columns, 1, [&](std::int64_t first, std::int64_t count) {
    const FlushDenormals own_flush;
    last(first, count);
  });
}

}  // namespace millrace::cpu
