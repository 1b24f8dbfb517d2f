#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <millrace/models/image_layers.hpp>
#include <millrace/training/data.hpp>
#include <millrace/training/options.hpp>
#include <millrace/training/run.hpp>

namespace millrace {

namespace detail {
class WeightFormat;
}

/// A model, its data and its graph. `main` gives it every command; see docs/my-model.md.
struct App {
  std::string name;
  /// For --help: a line on what it trains, and the arguments of a typical `train`.
  std::string about, example;
  /// Sets of defaults, each with its name in `recipe`. The first is the usual one.
  std::vector<TrainOptions> recipes;
  /// For --help: a sentence after their names.
  std::string recipes_note;
  /// Its own options, beside those that all apps have.
  DeclareOptions options;
  DataSource data;
  /// Adds the stages from `sample` to `readback`, for training, evaluation and prediction alike. A
  /// command may call it several times.
  std::function<Flow<Step>(Graph&, const Run&)> wire;

  // The rest may be left out.

  /// Fills in the defaults that depend on other options, on the devices, or on the weights that the
  /// run starts from. `saved` is as for `DataSource::open`.
  std::function<void(TrainOptions&, DeviceKind, const ModelDescription& saved)> complete;
  /// Fits defaults to the data. Those in `TrainOptions::given` are to stay.
  std::function<void(TrainOptions&, const Data&)> fit_to_data;
  /// The default of --eval-batch-size, and with a `micro_batch` of 0 that of `eval` and `predict`.
  /// Without it, they are the micro-batch and the first recipe's batch.
  std::function<std::int64_t(const Devices&, std::int64_t micro_batch)> eval_batch_size;
  /// Whether a run also evaluates before its first epoch.
  bool evaluates_first = false;

  /// How it takes and gives other programs' weights: `image_weights` or `gpt2_weights`.
  std::shared_ptr<const detail::WeightFormat> weights;
  /// The recipe that needs --init, and is the default with it. Its epoch 0 can be the best.
  std::string finetune_recipe;
  /// Picks the recipe where the user names none, in place of that rule; empty for the first.
  /// `model` is --model. Without one, it is asked again with the "family" of the weights of --init,
  /// if their description has one.
  std::function<std::string(const std::string& model, bool has_init)> default_recipe;
  /// Changes the weights of --init before the first step. All ranks call it, and get those of rank
  /// 0.
  std::function<void(const Run&, Weights&)> prepare_weights;

  /// How the model normalises its images, for `preview` and `profile --until normalize`.
  std::function<ImageInput(const Run&)> image_input;
  /// What `predict` adds to a regression's output, in f64.
  std::function<double(const ModelDescription&)> output_shift;
};

/// With those of other ranks.
std::int64_t count_in_all(const Devices& devices);

/// An app's defaults, for its first recipe if `name` is empty. Throws `InputError` if it has no
/// such recipe.
TrainOptions recipe(const App& app, const std::string& name = "");

/// Throws `InputError`, with the names that there are.
const App& find_app(const std::vector<App>& apps, const std::string& name);

/// Throws `InputError` if an option that only `others` declare differs from the recipe's value.
void refuse_foreign_options(const App& app, const TrainOptions& options,
                            const std::vector<App>& others);

}  // namespace millrace
