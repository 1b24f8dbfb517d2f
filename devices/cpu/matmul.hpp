#pragma once

#include <cstdint>
#include <functional>

#include <millrace/devices/cpu/scratch.hpp>
#include <millrace/devices/cpu/workers.hpp>
#include <millrace/devices/general_ops.hpp>

namespace millrace::cpu {

/// Which operand lies transposed in memory.
enum class Transposed : std::uint8_t { neither, left, right };

/// result [rows, columns] = left [rows, depth] times right [depth, columns], all dense f32.
struct Matmul {
  const float* left;
  const float* right;
  float* result;
  std::int64_t rows, columns, depth;
  Transposed transposed = Transposed::neither;

  // Only with `Transposed::right`.
  const float* bias = nullptr;  // [columns]
  bool relu = false;

  // Only without it.
  bool accumulate = false;

  // Only with `Transposed::left`: each of its rows' sums is added to these.
  float* left_sums = nullptr;  // [rows]
};

/// The first of the op's matmuls, on these f32 values.
Matmul first_matmul(const ops::BatchedMatmul& op, const float* left, const float* right,
                    float* result);

/// In multiply-adds. Up to here one core needs at most 150 microseconds, too little to share, and
/// from about here on packing pays for itself.
constexpr std::int64_t largest_small_matmul = 6'000'000;

/// Whether it is too little work to share among threads.
bool is_small_matmul(const Matmul& matmul);

/// Register-tiled kernels that read the operands where they lie. While those fit the caches, this
/// beats oneDNN, which first packs them. Without `left_sums`.
void multiply_small(const Matmul& matmul);

/// The same for some columns of the result. Only with `Transposed::right`, and in groups of four
/// but for the last.
void multiply_columns(const Matmul& matmul, std::int64_t first, std::int64_t count);

/// Is called on any thread with each run of a result's elements, once those are final.
using Finish = std::function<void(std::int64_t first, std::int64_t count)>;

/// Packs the operands for the caches, and finishes each band of rows while it is still there. It
/// needs no plan, and its bits do not depend on the number of threads. Without the ReLU.
void multiply_packed(const Matmul& matmul, Workers& workers, Scratch& scratch,
                     const Finish& finish);

std::int64_t packed_floats(int threads);

/// What `multiply` takes of `Slot::work`.
std::int64_t work_floats(const Matmul& matmul, int threads);

class OneDnn;

/// Picks among these ways and oneDNN. `finish` does not go with the ReLU.
void multiply(const Matmul& matmul, Workers& workers, Scratch& scratch, OneDnn& library,
              const Finish& finish = {});

}  // namespace millrace::cpu
