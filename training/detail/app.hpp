#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include <millrace/datasets/classes.hpp>
#include <millrace/datasets/folders/manifest.hpp>
#include <millrace/datasets/image_data.hpp>
#include <millrace/datasets/sampler.hpp>
#include <millrace/devices/device.hpp>
#include <millrace/models/resnet.hpp>
#include <millrace/models/training.hpp>
#include <millrace/pipeline/graph.hpp>
#include <millrace/stages/bad_samples.hpp>
#include <millrace/stages/replicas.hpp>
#include <millrace/stages/run_ahead.hpp>
#include <millrace/stages/step.hpp>
#include <millrace/training/options.hpp>

namespace millrace::detail {

using Json = nlohmann::ordered_json;

/// In an export, it stands for the path of the data that the app downloads by itself.
inline constexpr const char* downloaded_data = "the app's download";

/// An app's data for one run.
struct Data {
  /// A path, or words for data that the program made.
  std::string source;
  /// If not empty: why the results are not what the user may take them for.
  std::string warning;
  std::string fingerprint;
  DatasetPtr train;
  /// Each is null if the data has none. `RunData` says what the run does with them.
  DatasetPtr val, test;
  /// All that rebuilds the model and prepares its input. It is stored with the weights.
  Json model;
  std::vector<LeftOut> left_out;
  /// Of a text: how many tokens each part has.
  std::int64_t train_tokens = 0, val_tokens = 0;
  /// The samples of each class in `train`, before any extension. `load_data` counts them.
  std::vector<std::int64_t> class_counts;
  /// If `train` is a list of image files: those. With `ImageSourceOptions::manifest`, the rest is
  /// set too.
  RestoredFiles listing;
};

enum class Part : std::uint8_t { train, val, test, all };

/// One run of an app's graph: training, evaluation or prediction.
struct Job {
  Json model;
  Sampler sampler;
  std::vector<DatasetPtr> datasets;
  Devices devices;
  Training training;  // the app adds the model and the loss
  Monitor monitor;
  /// Resolved; the defaults if the job does not train.
  TrainOptions options;
  BadSamples bad_samples;
  RunAhead run_ahead;
  /// If not null, it gets the graph's replicas.
  std::optional<Replicas>* replicas = nullptr;
};

struct SavedModel;

/// What tells one prebuilt graph from the others. `train`, `evaluate` and `predict` do the rest.
class App {
 public:
  virtual ~App() = default;

  virtual TrainOptions recipe(const std::string& name) const = 0;
  /// The default with --init; empty for the first one.
  virtual std::string recipe_for_init() const { return ""; }
  virtual std::string gpu_precision(const std::string& /*recipe*/) const { return "fp32"; }
  virtual bool has_classes() const = 0;
  /// Whether it reads image files with a ResNet. Such apps take each other's weights, and evaluate
  /// before the first epoch too.
  virtual bool is_for_photos() const { return false; }
  /// Whether it predicts tokens. Such an app holds out its own validation set, in `load`.
  virtual bool is_for_text() const { return false; }
  /// Fills in the model and the rate, where the recipe leaves them to the devices. `saved` is as
  /// for `load`.
  virtual void choose_model(TrainOptions& /*options*/, const Json& /*saved*/,
                            DeviceKind /*kind*/) const {}
  /// Fills in the defaults that depend on other options, once the batch size is known.
  virtual void complete(TrainOptions& /*options*/) const {}
  /// Fits the defaults to the data that `load` gave. They are resolved afterwards.
  virtual void fit_to_data(TrainOptions& /*options*/, const Data& /*data*/) const {}
  /// Adds what the recipe does to single parameters, once the model is final.
  virtual void adjust(Training& /*training*/, const TrainOptions& /*options*/) const {}
  /// For `eval` and `predict`.
  virtual std::int64_t inference_batch_size(const Devices& /*devices*/) const { return 1000; }
  /// What `predict` adds to a regression's output, in f64.
  virtual double output_shift(const Json& /*model*/) const { return 0; }
  /// How the model normalises its images; nothing if it takes none.
  virtual std::optional<ImageInput> image_input(const Job& /*job*/) const { return std::nullopt; }

  /// `saved` is the `Data::model` of the weights that the run starts from, or null. They keep the
  /// input scaling that they were trained with.
  virtual Data load(const TrainOptions& options, const Json& saved) const = 0;
  /// Enough to draw the graph, with no file read.
  virtual Data placeholder(const TrainOptions& options) const = 0;
  /// `options.data` for a saved model, with at least the wanted part if the data has it. Without
  /// `options.data` it is the run's own `source`. Data that is not divided is `train`, and so is
  /// a whole text, which `Part::all` asks for. With `train` comes the fingerprint that `load`
  /// gives.
  virtual Data load_part(const UseOptions& options, const Json& model, const std::string& source,
                         Part part) const = 0;
  virtual DatasetPtr load_inputs(const UseOptions& options, const Json& model,
                                 const std::filesystem::path& file) const = 0;

  /// The weights for `model` to start from, and in `report` what became of the saved ones.
  virtual Weights start_from(const SavedModel& saved, const Json& model, std::uint64_t seed,
                             std::string& report) const;
  /// The `Data::model` of weights that came with none. Throws `InputError` if they tell too little.
  virtual Json describe_weights(const Weights& weights) const;
  /// Applies the options of `eval` and `predict` that amend a saved model's description.
  virtual void amend(SavedModel& saved, const UseOptions& options) const;

  /// The graph from `sample` to `readback`.
  virtual Flow<Step> wire(Graph& graph, Job job) const = 0;
};

const App& cifar_app();
const App& gpt2_app();
const App& imagenet_app();
const App& mnist_app();
const App& regression_app();

/// Those of other ranks too.
inline std::int64_t count_in_all(const Devices& devices) {
  return std::ssize(devices) + devices[0]->remote().count;
}

/// Throws `InputError`, with the names that there are.
const App& find_app(const std::string& name);

/// Throws an `InputError` saying that `flag` does nothing for this app, if it `is_given`.
void refuse_option(bool is_given, const std::string& flag, const TrainOptions& options);

/// Whether the option with this key of config.toml has the recipe's value, and was not given.
bool is_left_to_recipe(const TrainOptions& options, const std::string& key);

/// A key's value in the text of a config.toml; empty if that lacks it.
std::string value_in(const std::string& config, const std::string& key);

/// A model's classes; they are named by number if it stores no names.
std::vector<ImageClass> classes_of(const Json& model);

/// The policy that the options ask for, in data of this many samples.
BadSamples bad_samples_for(const ImageSourceOptions& options, std::int64_t samples);
std::int64_t most_bad_samples(const ImageSourceOptions& options, std::int64_t samples);

inline constexpr const char* cure_for_training_memory =
    "keep the batch and cut it up with --accumulate N, or lower --batch-size or --eval-batch-size";

/// Runs a graph. To a failure for want of memory it adds `cure`.
void run_graph(Graph& graph, const RunOptions& options, const std::string& cure);

/// How many of `samples` --val-split holds out.
std::int64_t validation_count(std::int64_t samples, double val_split);

}  // namespace millrace::detail
