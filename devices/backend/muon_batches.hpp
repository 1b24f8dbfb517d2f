#pragma once

// How a GPU groups the matrices of an `ops::MuonUpdate`, which the memory forecast must know too.

#include <algorithm>
#include <cstdint>
#include <vector>

#include <millrace/devices/update_ops.hpp>

namespace millrace::backend {

/// Matrices of one shape, which share each matmul.
struct MuonBatch {
  /// Each matrix's two norms are summed in at most so many parts.
  static constexpr std::int64_t most_parts = 256;

  std::int64_t count() const { return std::ssize(matrices); }
  /// The elements from one matrix of the workspace to the next, and from one Gram matrix to the
  /// next.
  std::int64_t stride() const { return padded(matrices[0].elements()); }
  std::int64_t square_stride() const {
    return padded(matrices[0].short_side() * matrices[0].short_side());
  }
  /// The norms' parts in f64, and two matrices and two squares of `type` for each member.
  std::int64_t workspace_bytes(DType type) const {
    return 2 * count() *
           ((8 * most_parts) +
            ((stride() + square_stride()) * static_cast<std::int64_t>(size_of(type))));
  }

  std::vector<ops::MatrixPlace> matrices;

 private:
  static std::int64_t padded(std::int64_t elements) { return (elements + 127) / 128 * 128; }
};

inline std::vector<MuonBatch> batches_of(const ops::MuonUpdate& op) {
  constexpr std::int64_t most_elements = 1 << 24;
  constexpr std::int64_t most_matrices = 256;
  std::vector<MuonBatch> batches;
  for (const ops::MatrixPlace& matrix : op.target.matrices) {
    const auto open = std::ranges::find_if(batches, [&](const MuonBatch& batch) {
      return batch.matrices[0].rows == matrix.rows && batch.matrices[0].columns == matrix.columns &&
             batch.count() < std::min(most_matrices, most_elements / matrix.elements());
    });
    (open != batches.end() ? *open : batches.emplace_back()).matrices.push_back(matrix);
  }
  return batches;
}

}  // namespace millrace::backend
