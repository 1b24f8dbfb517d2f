#include <utility>

#include <millrace/devices/cuda/kernels/muon_kernels.hpp>
#include <millrace/devices/cuda/muon.hpp>

namespace millrace::cuda {

void MuonUpdates::enqueue(const ops::MuonUpdate& op) {
  for (const backend::MuonBatch& batch : backend::batches_of(op)) update(op, batch);
}

void MuonUpdates::update(const ops::MuonUpdate& op, const backend::MuonBatch& batch) {
  const DType type = op.target.rounded ? op.target.rounded.type : DType::f32;
  workspace_.reserve(batch.workspace_bytes(type));
  std::byte* room = workspace_.data();
  // Each has a row for each matrix.
  const auto take = [&](std::int64_t stride, DType of) {
    const TensorView view{room, {batch.count(), stride}, of};
    room += view.bytes();
    return view;
  };
  const TensorView parts = take(2 * backend::MuonBatch::most_parts, DType::f64);
  TensorView x = take(batch.stride(), type);
  TensorView next_x = take(batch.stride(), type);
  const TensorView grams = take(batch.square_stride(), type);
  const TensorView factors = take(batch.square_stride(), type);

  const ops::MatrixPlace& first = batch.matrices[0];
  const auto member = [&](std::int64_t i) {
    return MuonMatrix{&op, batch.matrices[i], x.rows(i, 1), parts.rows(i, 1).as<double>()};
  };
  const Shape whole{first.rows, first.columns};
  const Shape square{first.short_side(), first.short_side()};
  const auto multiply = [&](const TensorView& left, const TensorView& right,
                            const TensorView& output) {
    const auto matrix = [&](const TensorView& all) {
      return all.slice(0, all.data == x.data || all.data == next_x.data ? whole : square);
    };
    const bool is_gram = output.data == grams.data;
    cublas_.enqueue({.left = matrix(left),
                     .right = matrix(right),
                     .output = matrix(output),
                     .left_transposed = is_gram && first.is_tall(),
                     .right_transposed = is_gram && !first.is_tall(),
                     .batches = batch.count(),
                     .strides = {{{0, left.shape[1]}, {0, right.shape[1]}, {0, output.shape[1]}}},
                     .same_on_replicas = true});
  };

  for (std::int64_t i = 0; i < batch.count(); ++i) find_direction(context_, member(i));
  for (int iteration = 0; iteration < op.iterations; ++iteration) {
    multiply(x, x, grams);  // over the long side
    multiply(grams, grams, factors);
    run(context_, NewtonSchulzFactor{grams, factors, first.short_side()});
    first.is_tall() ? multiply(x, factors, next_x) : multiply(factors, x, next_x);
    std::swap(x, next_x);
  }
  for (std::int64_t i = 0; i < batch.count(); ++i) move_weights(context_, member(i));
}

}  // namespace millrace::cuda
