#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <millrace/datasets/reading.hpp>
#include <millrace/training/extension.hpp>

namespace millrace {

/// How the `cifar` and `imagenet` apps find and read images.
struct ImageSourceOptions {
  std::string classes;
  std::string val_labels;
  std::string on_bad_sample = "fail";
  std::optional<std::int64_t> max_bad_samples;
  std::string labels, label_column;
  std::optional<std::string> class_order;
  std::string background;
  std::optional<std::int64_t> pixel_range;
  /// A run sets it to its own list of training files, which then keep their places. It has no flag.
  std::string manifest;
};

/// How the `regression` app reads a table; other apps refuse any of it.
struct TableOptions {
  std::vector<std::string> ignore;
  std::optional<std::string> header;
};

/// What those two apps do to images. Their recipes set what they use; other apps refuse any of it.
struct ImageOptions {
  std::optional<std::int64_t> image_size, eval_size, eval_resize;
  std::optional<std::int64_t> crop_padding;
  std::optional<double> min_crop_area;
  std::optional<double> flip, erase;
  std::optional<std::string> augment;
  std::vector<double> mean, deviation;
  std::string cache;
  bool fast_decode = false;
  std::optional<std::string> interpolation, stem_pool;
  /// Fine-tuning keeps the stem of its weights; else it is the app's. It has no flag.
  std::optional<bool> small_stem;
};

/// How the `gpt2` app reads text. The encoding is also that of tables and label files.
struct TextSourceOptions {
  std::string encoding;
  bool dialogues = false;
  std::string text_field;
};

/// The `gpt2` app's own options; other apps refuse any of them. A size replaces that of `model`.
struct LanguageOptions {
  /// "char", "bpe", or a tokenizer's or a saved model's path. By default the one that the weights
  /// or the token files bring, else "char".
  std::string tokenizer;
  TextSourceOptions text;
  std::optional<std::int64_t> layers, heads, context;
  bool recompute = false;
};

/// The options of `millrace train`, each named after its flag (see docs/command-line.md). Start
/// from `recipe`, and change what you need.
struct TrainOptions {
  std::string app;
  std::string recipe;
  std::string data;
  std::string target;
  std::string decimal = "auto";
  double val_split = 0;
  std::string val_data;
  ImageSourceOptions source;
  TableOptions table;
  /// A resumed run sets it to its own. It has no flag.
  ReadingRules reading = ReadingRules::version_2;
  std::string out;
  std::string init;
  std::string resume;

  ImageOptions images;
  LanguageOptions language;

  std::string model;
  std::vector<std::int64_t> hidden;
  std::optional<std::int64_t> width;
  double dropout = 0;
  double label_smoothing = 0;
  std::string balance = "none";
  std::vector<std::string> freeze;

  std::int64_t epochs = 1;
  /// The larger apps leave it unset: it is then `lr_batch_size`, for each GPU if there are any.
  std::optional<std::int64_t> batch_size;
  std::optional<std::int64_t> batch_per_device;
  bool scale_lr = false;
  /// The batch size that `scale_lr` takes `lr` to be meant for; the recipe's if unset. It has no
  /// flag.
  std::optional<std::int64_t> lr_batch_size;
  std::optional<std::int64_t> eval_batch_size;
  /// "all", "none" or a number.
  std::string train_eval = "none";
  std::int64_t accumulate = 1;
  std::optional<std::int64_t> max_steps;
  std::uint64_t seed = 0;
  bool no_eval = false;

  std::string optimizer = "sgd";
  /// `gpt2` leaves it unset, and then takes one that suits the model.
  std::optional<double> lr = 1e-3;
  std::optional<double> weight_decay;
  double momentum = 0;
  double beta1 = 0.9;
  std::optional<double> beta2;
  std::optional<double> epsilon;
  double clip_norm = 0;
  std::string schedule = "constant";
  std::string schedule_unit = "epoch";
  /// `gpt2` leaves it unset, and then takes one that suits the run's length.
  std::optional<std::int64_t> warmup = 0;
  std::int64_t restart_period = 8;
  double min_lr = 0;

  std::string devices = "auto";
  std::int64_t threads = 0;
  std::string precision = "auto";
  bool sync_bn = false;
  bool deterministic = false;
  std::string reduce_precision = "fp32";
  bool no_cuda_graphs = false;
  /// A time, as "90s" or "10m"; "0" for none.
  std::string timeout = "10m";
  std::optional<double> sim_step_ms, sim_link_gbps;

  /// Each as "decode=4".
  std::vector<std::string> concurrency;
  std::optional<std::int64_t> prefetch;
  std::string memory_budget;
  bool no_tune = false;
  bool data_on_device = false;
  bool trace = false;
  std::vector<std::string> plugins;
  /// The same changes, from the program itself. It has no flag.
  std::vector<Extension> extensions;

  std::string save_every = "auto";
  std::int64_t keep = 2;
  std::string monitor = "none";
  std::int64_t patience = 0;

  /// A run fits some defaults to its weights and data, where they are still the recipe's. To keep
  /// such a value, list its key here, as "epochs". The command line does so for all that it is
  /// given.
  std::set<std::string> given;

  /// Called just before training begins. Until then the process may end at any moment, with
  /// nothing to save. It has no flag.
  std::function<void()> on_ready;
  /// Asked after each step whether to save and end the run. It has no flag.
  std::function<bool()> is_interrupted;
  /// See `RunOptions::on_hang`. It has no flag.
  std::function<void(const std::exception_ptr&)> on_hang;
};

/// The name of the recipe that `millrace train` takes if it is given none.
std::string default_recipe(const std::string& app, bool has_init);

/// An app's defaults, for its first recipe if `name` is empty. Throws `InputError` for an app or a
/// recipe that there is not.
TrainOptions recipe(const std::string& app, const std::string& name = "");

/// As config.toml has them.
std::string to_toml(const TrainOptions& options);

/// The config.toml of the run that these two options would resume; empty if there is none.
std::string stored_config(const std::string& out, const std::string& resume);

/// The options of `millrace eval` and `millrace predict`.
struct UseOptions {
  std::string app;
  /// A run folder (its best checkpoint, else its latest), a checkpoint, a safetensors file, a
  /// folder that holds one, or "hf:OWNER/NAME".
  std::string from;
  /// For `evaluate`: by default, the data that the model was trained on.
  std::string data;
  /// For `evaluate`: "test", "val", "train" or "all"; by default the test set, or all if there is
  /// none.
  std::string split;
  /// For `evaluate`: a CSV file to write each sample's probabilities to.
  std::string probabilities;
  /// For `evaluate`: an HTML file to show the mistakes in.
  std::string mistakes;
  std::string decimal = "auto";
  ImageSourceOptions source;
  TableOptions table;
  /// `evaluate` sets it to the run's own for the run's own data. It has no flag.
  ReadingRules reading = ReadingRules::version_2;
  std::optional<std::string> interpolation, stem_pool;
  /// By default those that the model was saved with.
  std::optional<std::int64_t> eval_size, eval_resize, context;
  TextSourceOptions text;
  std::string devices = "auto";
  std::int64_t threads = 0;
  std::string precision = "fp32";
  std::optional<std::int64_t> batch_size;
  /// As the model was trained with.
  std::vector<std::string> plugins;
  std::vector<Extension> extensions;
};

}  // namespace millrace
