#include <millrace/base/error.hpp>
#include <millrace/models/layers.hpp>
#include <millrace/models/mlp.hpp>

namespace millrace {

Model mlp(const MlpOptions& options) {
  const auto& widths = options.widths;
  if (widths.size() < 2) throw Error("mlp: needs at least an input and an output width");

  Model model;
  const auto name = [](std::size_t layer) { return "fc" + std::to_string(layer); };
  const std::size_t last = widths.size() - 1;
  std::vector<Linear> hidden;
  for (std::size_t i = 1; i < last; ++i) {
    hidden.emplace_back(model.parameters, name(i), widths[i - 1], widths[i],
                        LinearOptions{.activation = Activation::relu});
  }
  const Linear head(model.parameters, name(last), widths[last - 1], widths[last]);

  model.forward = [options, hidden, head](Tape& tape, const Value& input) {
    Value x = flatten(tape, normalize(tape, input, options.input_scale, options.input_shift));
    for (const Linear& layer : hidden) x = dropout(tape, layer(tape, x), options.dropout);
    return head(tape, x);
  };
  return model;
}

}  // namespace millrace
