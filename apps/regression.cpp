// The `regression` app: one linear layer on a table.
#include <millrace/apps/train.hpp>
#include <millrace/models/layers.hpp>
#include <millrace/models/mlp.hpp>
#include <millrace/stages/read.hpp>
#include <millrace/stages/resident_batch.hpp>
#include <millrace/training/tables.hpp>

namespace millrace {
namespace {

/// From standard deviations to the target's own units, in f32. The gradient is divided by the
/// deviation and not multiplied, so it is that of the standardized loss, and one rate suits any
/// unit.
Value in_target_units(Tape& tape, const Value& standard, double deviation) {
  Tensor output = tape.take(standard.tensor.shape, DType::f32);
  tape.stream().run(ops::Convert{standard.tensor, output, static_cast<float>(deviation)});
  const auto backward = [entry = standard.entry, deviation](Tape& back, const Tensor& gradient) {
    Tensor divided = back.take(gradient.shape, back.real());
    back.stream().run(ops::Convert{gradient, divided, static_cast<float>(1 / deviation)});
    back.add_gradient({.entry = entry}, std::move(divided));
  };
  return tape.record(std::move(output), {standard}, {}, backward);
}

/// It starts from zeros, so weights that the rows leave open stay 0. Samples have centred targets,
/// so its outputs lack their mean.
Model linear_model(const TableEncoding& encoding) {
  Model model;
  const Parameter weight =
      model.parameters.add("fc1.weight", {1, encoding.inputs()}, filled_with(0));
  const Parameter bias = model.parameters.add("fc1.bias", {1}, filled_with(0));
  model.forward = [weight, bias, deviation = encoding.target.scales[0]](Tape& tape,
                                                                        const Value& input) {
    return in_target_units(tape, linear(tape, normalize(tape, input), weight, bias), deviation);
  };
  return model;
}

Flow<Step> wire_regression(Graph& graph, const Run& run) {
  const std::int64_t inputs = input_width(run.model());
  const BatchShape shape = run.sized(row_batches(inputs));
  const DecodeRow decode = row_decoder(run.model());

  const auto indices = graph.source("sample", run.sampler(256));
  const auto batches =
      run.options().data_on_device
          ? indices.then("batch", ResidentBatcher(run.devices(), shape, run.datasets(), decode))
          : indices.then("read", Reader{run.datasets()})
                .then("decode", decode)
                .then("batch", Batcher<Row>(run.devices(), shape));

  const std::optional<TableEncoding> encoding = table_encoding(run.model());
  return run.data_parallel(
      batches, shape,
      {encoding ? linear_model(*encoding) : mlp({.widths = {inputs, 1}}), MeanSquaredError{}});
}

}  // namespace

App regression_app() {
  const auto flags = [](TrainOptions& options) {
    return joined({table_options(options), {data_on_device_option(options)}}, "Table");
  };
  return {.name = "regression",
          .about = "One linear layer on a table",
          .example = "--data houses.csv --target price",
          .recipes = {{.recipe = "sgd",
                       .model = "linear",
                       .epochs = 1000,
                       .batch_size = 64,
                       .optimizer = "sgd",
                       .lr = 0.2,
                       .save_every = "10m"}},
          .options = flags,
          .data = table_source(),
          .wire = wire_regression,
          .fit_to_data = fit_least_squares,
          .eval_batch_size = [](const Devices&, std::int64_t) { return 1000; },
          .output_shift =
              [](const ModelDescription& model) {
                const std::optional<TableEncoding> encoding = table_encoding(model);
                return encoding ? encoding->target.centers[0] : 0;
              }};
}

}  // namespace millrace
