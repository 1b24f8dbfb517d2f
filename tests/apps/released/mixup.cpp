// A plug-in for the image apps: mixup, as a stage behind `batch`.

#include <cmath>

#include <millrace/millrace.hpp>

namespace mr = millrace;

// Blends each image with its neighbour. Each takes the other's label with the chance of the other's
// weight in it, which on average gives the loss of blended labels.
mr::Batch mixup(mr::Batch batch) {
  if (batch.share.ticket.phase != mr::Phase::train) return batch;
  for (std::int64_t row = 0; row + 1 < batch.share.rows; row += 2) {
    mr::Random random = mr::Random(batch.keys.as<std::uint64_t>()[row]).fork('m');
    const double weight = random.uniform(0, 0.3);
    const auto left = batch.inputs.rows(row, 1).span<std::uint8_t>();
    const auto right = batch.inputs.rows(row + 1, 1).span<std::uint8_t>();
    for (std::size_t i = 0; i < left.size(); ++i) {
      const auto shift = std::lround(weight * (right[i] - left[i]));
      left[i] += shift;
      right[i] -= shift;
    }
    std::int32_t* labels = batch.targets.as<std::int32_t>() + row;
    if (random.uniform() < weight) std::swap(labels[0], labels[1]);
  }
  return batch;
}

MILLRACE_PLUGIN(app) {
  app.graph = [](mr::Graph& graph, const mr::Replicas& /*replicas*/) {
    graph.insert_after("batch", "mixup", mixup, mr::parallel);
  };
}
