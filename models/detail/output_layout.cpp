#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/layer_parts.hpp>
#include <millrace/models/detail/output_layout.hpp>

namespace millrace::detail {

OutputLayout::OutputLayout(const NamedValues& outputs, std::int64_t samples)
    : shapes(outputs.map<TensorView>([](const Value&) { return TensorView{}; })) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = outputs.at(i).tensor;
    if (!output || output.shape.rank() == 0 || output.shape[0] % samples != 0) {
      throw Error(fmt::format(
          "the model's output{} is {}, for {} samples; it must be [samples, ...]",
          outputs.size() > 1 ? " '" + outputs.name(i) + "'" : "", to_string(output), samples));
    }
    // A model may have folded its samples' rows into the first axis.
    const std::int64_t rows = output.shape[0] / samples;
    shapes.at(i).shape =
        rows == 1 ? first_sample(output).shape : as_matrix(output.rows(0, rows)).shape;
  }
}

std::int64_t OutputLayout::per_sample() const {
  std::int64_t count = 0;
  for (std::size_t i = 0; i < shapes.size(); ++i) count += shapes.at(i).elements();
  return count;
}

NamedTensors OutputLayout::in(const TensorView& memory, std::int64_t samples) const {
  std::int64_t offset = 0;
  return shapes.map<TensorView>([&](const TensorView& one) {
    const TensorView part = memory.slice(offset, one.shape.batched(samples));
    offset += part.elements();
    return part;
  });
}

}  // namespace millrace::detail
