#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/reading.hpp>
#include <millrace/training/model_description.hpp>
#include <millrace/training/options.hpp>

namespace millrace {

namespace detail {
struct RestoredFiles;
}

/// An app's data for one run. Only `train` is needed.
struct Data {
  DatasetPtr train;
  /// Each is null if the data has none. --val-split and --val-data give a run a validation set too.
  DatasetPtr val, test;
  /// A classifier's names for its labels. They go into `model`.
  std::vector<std::string> classes;
  /// What the model takes from the data, such as the sizes and the scaling of its input.
  ModelDescription model;
  /// A path, or words that start with "built-in" for data that the program makes. By default
  /// --data.
  std::string source;
  /// If not empty: why the results are not what the user may take them for.
  std::string warning;
  /// Tells one training set from another. By default it is of the labels and of spaced samples.
  std::string fingerprint;
  std::vector<LeftOut> left_out;
  /// Of a text: how many tokens each part has.
  std::int64_t train_tokens = 0, val_tokens = 0;
  /// The samples of each class in `train`, before any extension. The run counts them.
  std::vector<std::int64_t> class_counts;
  /// If `train` is a list of image files: those, and how they differ from the run's.
  std::shared_ptr<const detail::RestoredFiles> listing;
  /// False if `classes` name those of masks, of several labels or of soft targets, which
  /// `Record::label` cannot hold.
  bool has_record_labels = true;
};

enum class Part : std::uint8_t { train, val, test, all };

/// How --val-split chooses its samples.
enum class HoldOut : std::uint8_t {
  at_random,
  by_class,
  /// Windows of a text overlap, so `open` itself holds out its end.
  end_of_text
};

/// In an export, it stands for the path of the data that the app downloads by itself.
inline constexpr const char* downloaded_data = "the app's download";

/// How an app opens its data. Only `open` is needed, and the others then call it. All throw
/// `InputError` for data that is wrong.
struct DataSource {
  /// Opens `options.data`. `saved` describes the weights that are resumed, tuned or scored, and is
  /// empty if there are none. They must keep the input scaling that they were trained with.
  std::function<Data(const TrainOptions& options, const ModelDescription& saved)> open;
  /// For `eval` and --val-data: `options.data`, or without it `source`, which the model was trained
  /// on. It gives at least the wanted part, if the data has it. Data that is not divided is
  /// `train`, and with `train` comes the fingerprint that `open` gives.
  std::function<Data(const TrainOptions&, const ModelDescription&, const std::string& source, Part)>
      open_part;
  /// For `predict`: the samples of one file or folder, which need no labels.
  std::function<DatasetPtr(const TrainOptions&, const ModelDescription&,
                           const std::filesystem::path&)>
      open_inputs;
  /// For `graph`: a description to wire the graph with, and no file read.
  std::function<ModelDescription(const TrainOptions&)> placeholder;

  HoldOut hold_out = HoldOut::at_random;
  /// With no validation set, a run validates on the test set, and reports it as `val`.
  bool validates_on_test = false;
  /// Whether `open_inputs` holds a file's samples in memory, so that `predict` opens few at a time.
  bool reads_inputs_whole = true;
};

}  // namespace millrace
