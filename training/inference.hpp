#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <millrace/training/app.hpp>
#include <millrace/training/summary.hpp>

namespace millrace {

/// What `eval` scores, each named after its flag.
struct EvalOptions {
  /// A run folder (its best checkpoint, else its latest), a checkpoint, a safetensors file, a
  /// folder that holds one, or "hf:OWNER/NAME".
  std::string from;
  /// "test", "val", "train" or "all"; by default the test set, or all if there is none.
  std::string split;
  /// A CSV file to write each sample's probabilities to.
  std::string probabilities;
  /// An HTML file to show the mistakes in.
  std::string mistakes;
};

/// The `eval` command. Of `options` it takes `data`, by default what the model was trained on, the
/// extensions, and those that are `for_inference`. Throws `InputError` for anything wrong with the
/// options or the files. Under a launcher all ranks call it and share the samples; with
/// `probabilities` or `mistakes`, only one does.
Results evaluate(const App& app, const EvalOptions& wanted, const TrainOptions& options = {});

struct Prediction {
  struct Guess {
    int index = 0;
    std::string label;
    /// From a class list; may be empty.
    std::string description;
    double probability = 0;
  };

  std::string file;
  /// Which of the file's images or rows it is, from 0.
  std::int64_t item = 0;

  /// For a classifier: the likeliest class, its name, and every class's probability.
  int index = -1;
  std::string label;
  std::vector<double> probabilities;
  /// The five likeliest classes, or all if there are fewer, the likeliest first.
  std::vector<Guess> top;

  /// For a regression.
  double value = 0;
  /// All of its outputs, if it has several.
  std::vector<double> values;
  std::string target;

  /// As `Results::warning`.
  std::string warning;

  /// How many images or rows the file has.
  std::int64_t items = 1;

  /// For `Task::labels`, whose probabilities are sigmoids: the labels above one half, the likeliest
  /// first.
  std::optional<std::vector<std::string>> labels;
  /// If the model scores each pixel: the likeliest classes, or for labels all probabilities. The
  /// probabilities above are then each class's share of the pixels.
  std::optional<OutputValues> mask;
  /// Those after the model's first, as it gave them.
  std::vector<OutputValues> outputs;
};

/// The `predict` command, with `from` and `options` as for `evaluate`: one prediction for each
/// image or row of each file, in order. For the image apps, a folder stands for the images in it.
std::vector<Prediction> predict(const App& app, const std::string& from,
                                const std::vector<std::string>& files,
                                const TrainOptions& options = {});

using OnPredictions = std::function<void(std::vector<Prediction>)>;

/// The same, but it keeps none: `on_predictions` gets them in order as batches finish, one call at
/// a time, on any thread. An exception from it ends the work, and comes out of this call.
void predict(const App& app, const std::string& from, const std::vector<std::string>& files,
             const TrainOptions& options, const OnPredictions& on_predictions);

/// As the commands print them with and without --json.
std::string to_json(const Results& results);
std::string to_text(const Results& results);
/// Their first line.
std::string to_text(const Scores& scores);
std::string to_json(const std::vector<Prediction>& predictions);
std::string to_text(const std::vector<Prediction>& predictions);

}  // namespace millrace
