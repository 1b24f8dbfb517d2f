// The `regression` app: one linear layer on a table.

#include <millrace/base/error.hpp>
#include <millrace/models/layers.hpp>
#include <millrace/models/mlp.hpp>
#include <millrace/stages/decode.hpp>
#include <millrace/training/detail/app.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/plain_batches.hpp>
#include <millrace/training/detail/run_data.hpp>
#include <millrace/training/detail/tuning.hpp>
#include <millrace/training/tables/data.hpp>
#include <millrace/training/tables/description.hpp>
#include <millrace/training/tables/schedule.hpp>

namespace millrace::detail {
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

/// An encoding's samples need no more scaling.
DecodeRow decoder_of(const Json& model) {
  if (has_table_encoding(model)) return {};
  return {model.at("input").at("centers"), model.at("input").at("scales")};
}

void refuse_other_models(const TrainOptions& options) {
  refuse_option(options.model != "linear", "--model " + options.model, options);
  refuse_option(!options.hidden.empty(), "--hidden", options);
  refuse_option(options.dropout > 0, "--dropout", options);
  refuse_option(options.label_smoothing > 0, "--label-smoothing", options);
}

class Regression final : public App {
 public:
  TrainOptions recipe(const std::string& name) const override {
    if (!name.empty() && name != "sgd") {
      throw InputError("regression has no recipe '" + name + "'; its one recipe is sgd");
    }
    return {.app = "regression",
            .recipe = "sgd",
            .model = "linear",
            .epochs = 1000,
            .batch_size = 64,
            .optimizer = "sgd",
            .lr = 0.2,
            .save_every = "10m"};
  }

  bool has_classes() const override { return false; }

  double output_shift(const Json& model) const override {
    return has_table_encoding(model) ? table_encoding_of(model).target.centers[0] : 0;
  }

  void fit_to_data(TrainOptions& options, const Data& data) const override {
    if (options.data.empty() || options.reading == ReadingRules::version_1) return;
    const DatasetSplit parts =
        split_for_validation(*this, data.train, options.val_split, options.seed, options.reading);
    const bool is_fitted_here = options.init.empty() && has_table_encoding(data.model);
    fit_schedule(options, {.records = parts.kept,
                           .decode = decoder_of(data.model),
                           .are_white = is_fitted_here && !has_extensions(options) &&
                                        !data.model.at("encoding").at("whitening").empty()});
  }

  Flow<Step> wire(Graph& graph, Job job) const override {
    auto inputs = static_cast<std::int64_t>(job.model.at("features").size());
    if (has_table_encoding(job.model)) {
      const TableEncoding encoding = table_encoding_of(job.model);
      inputs = encoding.inputs();
      job.training.model = linear_model(encoding);
    } else {
      job.training.model = mlp({.widths = {inputs, 1}});
    }
    job.training.loss = MeanSquaredError{};

    const BatchShape shape =
        with_prefetch(row_batches(inputs, job.sampler.share_sizes()), job.options);
    const auto batches = plain_batches<Row>(graph, job, shape, decoder_of(job.model));
    return on_devices(graph, batches, shape, std::move(job));
  }

  Data load(const TrainOptions& options, const Json& saved) const override {
    refuse_other_models(options);
    return load_table(options, saved);
  }

  Data placeholder(const TrainOptions& options) const override {
    refuse_other_models(options);
    return placeholder_table();
  }

  Data load_part(const UseOptions& options, const Json& model, const std::string& source,
                 Part /*part*/) const override {
    return load_table_part(options, model, source);
  }

  DatasetPtr load_inputs(const UseOptions& options, const Json& model,
                         const std::filesystem::path& file) const override {
    return load_table_inputs(options, model, file);
  }
};

}  // namespace

const App& regression_app() {
  static const Regression app;
  return app;
}

}  // namespace millrace::detail
