// The `regression` app: one linear layer on a table.

#include <algorithm>

#include <millrace/apps/detail/app.hpp>
#include <millrace/apps/detail/extensions.hpp>
#include <millrace/apps/detail/feature_scaling.hpp>
#include <millrace/apps/detail/plain_batches.hpp>
#include <millrace/apps/detail/tuning.hpp>
#include <millrace/datasets/csv.hpp>
#include <millrace/devices/error.hpp>
#include <millrace/models/mlp.hpp>

namespace millrace::detail {
namespace {

constexpr const char* synthetic_source = "built-in rows with a noisy linear target";

// The same rows for every --seed, so that runs can be compared.
std::shared_ptr<const Table> synthetic_rows() {
  return synthetic_table(1000, 10, 0);
}

Decimal decimal_mark(const std::string& name) {
  if (name == "auto") return Decimal::detect;
  return name == "comma" ? Decimal::comma : Decimal::point;
}

CsvOptions columns_of(const Json& model, const std::string& decimal) {
  return {.target = model.at("target"),
          .features = model.at("features"),
          .decimal = decimal_mark(decimal)};
}

Json describe_linear(const TrainOptions& options, const Table& table, const DecodeRow& scaling) {
  refuse_option(options.model != "linear", "--model " + options.model, options);
  refuse_option(!options.hidden.empty(), "--hidden", options);
  refuse_option(options.dropout > 0, "--dropout", options);
  refuse_option(options.label_smoothing > 0, "--label-smoothing", options);
  return {{"features", table.feature_names()},
          {"target", table.target_name()},
          {"input", {{"centers", scaling.centers}, {"scales", scaling.scales}}}};
}

DecodeRow scaling_of(const Json& model) {
  return {model.at("input").at("centers"), model.at("input").at("scales")};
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

  Flow<Step> wire(Graph& graph, Job job) const override {
    const auto features = static_cast<std::int64_t>(job.model.at("features").size());
    job.training.model = mlp({.widths = {features, 1}});
    job.training.loss = MeanSquaredError{};

    const BatchShape shape =
        with_prefetch(row_batches(features, job.sampler.share_sizes()), job.options);
    const auto batches = plain_batches<Row>(graph, job, shape, scaling_of(job.model));
    return on_devices(graph, batches, shape, std::move(job));
  }

  Data load(const TrainOptions& options, const Json& saved) const override {
    if (options.data.empty()) {
      if (!options.target.empty()) throw InputError("--target needs a CSV file in --data");
      const auto table = synthetic_rows();
      const DecodeRow scaling = saved.is_null() ? DecodeRow{} : scaling_of(saved);
      return {.source = synthetic_source,
              .fingerprint = table->fingerprint(),
              .train = table,
              .model = describe_linear(options, *table, scaling)};
    }
    CsvOptions columns = saved.is_null() ? CsvOptions{} : columns_of(saved, options.decimal);
    columns.decimal = decimal_mark(options.decimal);
    if (!options.target.empty()) columns.target = options.target;
    if (std::ranges::count(columns.features, columns.target) > 0) {
      throw InputError("--target " + columns.target + " is one of the saved model's features");
    }
    const auto table = read_csv(options.data, columns);
    const DecodeRow scaling = saved.is_null() ? scaling_for(*table) : scaling_of(saved);
    if (!scaling.scales.empty()) {
      notice(
          "The features are centred and scaled; the model keeps the scaling for eval and predict.");
    }
    return {.source = options.data,
            .fingerprint = table->fingerprint(),
            .train = table,
            .model = describe_linear(options, *table, scaling)};
  }

  Data placeholder(const TrainOptions& options) const override {
    const auto table = synthetic_rows();
    return {.train = table, .model = describe_linear(options, *table, {})};
  }

  Data load_part(const UseOptions& options, const Json& model, const std::string& source,
                 Part /*part*/) const override {
    const std::string& from = options.data.empty() ? source : options.data;
    const auto table = from == synthetic_source
                           ? synthetic_rows()
                           : read_csv(from, columns_of(model, options.decimal));
    return {.source = from, .fingerprint = table->fingerprint(), .train = table};
  }

  DatasetPtr load_inputs(const UseOptions& options, const Json& model,
                         const std::filesystem::path& file) const override {
    CsvOptions columns = columns_of(model, options.decimal);
    columns.target_optional = true;
    return read_csv(file, columns);
  }
};

}  // namespace

const App& regression_app() {
  static const Regression app;
  return app;
}

}  // namespace millrace::detail
