#pragma once

// The parts of an `ops::MuonUpdate` around its matmuls.

#include <millrace/devices/cuda/kernels/kernels.hpp>

namespace millrace::cuda {

/// One matrix of the op, and its share of the workspace.
struct MuonMatrix {
  const ops::MuonUpdate* op;
  ops::MatrixPlace place;
  TensorView x;   // real, like the matrix
  double* parts;  // [2, MuonBatch::most_parts]: the squares of the direction and of the weights
};

/// Advances the velocity, and writes the normalised direction to `x`; zeros if the step is skipped.
void find_direction(const LaunchContext& context, const MuonMatrix& matrix);
/// Moves the weights by `x`. `parts` is as `find_direction` left it.
void move_weights(const LaunchContext& context, const MuonMatrix& matrix);

/// Replaces each A^2 in `squares` by a + b A + c A^2.
struct NewtonSchulzFactor {
  TensorView grams, squares;  // real [matrices, stride], each row holding a [side, side]
  std::int64_t side = 0;
};
void run(const LaunchContext& context, const NewtonSchulzFactor& op);

}  // namespace millrace::cuda
