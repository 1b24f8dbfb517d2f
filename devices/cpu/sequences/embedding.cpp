#include <algorithm>
#include <limits>

#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>

namespace millrace::cpu {

void Kernels::run(const ops::Embedding& op) {
  const std::int64_t length = op.ids.shape[1];
  const std::int64_t width = op.table.shape[1];
  const float* positions =
      op.positions ? widened(op.positions.rows(op.first_position, length), Slot::right) : nullptr;
  float* output = place(op.output, Slot::result);
  workers_.for_each(op.ids.elements(), width, [&](std::int64_t i) {
    const std::int64_t id = op.ids.as<std::int32_t>()[i];
    float* row = output + (i * width);
    if (id < 0 || id >= op.table.shape[0]) {
      std::fill_n(row, width, std::numeric_limits<float>::quiet_NaN());
      return;
    }
    loops::widen(op.table, id * width, width, row);
    if (positions != nullptr) loops::add(row, positions + (i % length * width), width, row);
  });
  settle(output, op.output);
}

void Kernels::run(const ops::EmbeddingGradient& op) {
  const std::int64_t count = op.ids.elements();
  const std::int64_t length = op.ids.shape[1];
  const std::int64_t width = op.output_gradient.shape[2];
  const float* gradient = widened(op.output_gradient, Slot::left);
  // Each part owns a range of the table's rows, and adds to them in the order of the tokens. So the
  // bits do not depend on the number of parts.
  const auto scatter = [&](const TensorView& table, bool accumulate, const auto& row_of) {
    if (!table) return;
    if (!accumulate) run(ops::Zero{table});
    const std::int64_t rows = table.shape[0];
    const std::int64_t parts = count * width < Workers::least_shared_elements ? 1 : threads();
    workers_.run(parts, [&](std::int64_t part) {
      const std::int64_t first = rows * part / parts;
      const std::int64_t end = rows * (part + 1) / parts;
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t row = row_of(i);
        if (row < first || row >= end) continue;
        float* sums = table.as<float>() + (row * width);
        loops::add(sums, gradient + (i * width), width, sums);
      }
    });
  };
  scatter(op.table_gradient, op.accumulate_table,
          [&](std::int64_t i) { return op.ids.as<std::int32_t>()[i]; });
  scatter(op.position_gradient, op.accumulate_positions,
          [&](std::int64_t i) { return i % length; });
}

}  // namespace millrace::cpu
