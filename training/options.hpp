#pragma once

#include <any>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <millrace/datasets/reading.hpp>
#include <millrace/training/extension.hpp>
#include <millrace/training/option.hpp>

namespace millrace {

class ModelDescription;

/// How image files are found and read.
struct ImageSourceOptions {
  std::string classes;
  std::string val_labels;
  std::string on_bad_sample = "fail";
  std::optional<std::int64_t> max_bad_samples;
  std::string labels, label_column;
  std::optional<std::string> class_order;
  std::string background;
  std::optional<std::int64_t> pixel_range;
  /// A size, as "20G"; empty for `default_shard_cache_bytes`.
  std::string shard_cache;
  /// For shards. A run fits it to its data and its cache.
  std::optional<std::int64_t> shuffle_window;
  /// A run sets it to its own list of training files, which then keep their places. It has no flag.
  std::string manifest;
};

/// How a table is read.
struct TableOptions {
  std::vector<std::string> ignore;
  std::optional<std::string> header;
};

/// What is done to images. A recipe sets those that its app uses.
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
  std::optional<std::string> crop_mode;
  std::optional<std::int64_t> patch_size;
  /// The ViT that a run starts from, for the settings that have no option. It has no flag.
  std::shared_ptr<const ModelDescription> saved_model;
  std::optional<double> mixup, cutmix;
  std::optional<std::int64_t> aug_repeats;
  std::optional<double> norm_weight_decay;
  std::string flip_mode = "random";
  std::optional<std::string> padding_mode, views;
};

/// How text is read. The encoding is also that of tables and label files.
struct TextSourceOptions {
  std::string encoding;
  bool dialogues = false;
  std::string text_field;
};

/// Of a language model; a ViT has the layers, the heads and `recompute` too. A size replaces that
/// of `model`.
struct LanguageOptions {
  /// "char", "bpe", or a tokenizer's or a saved model's path. By default the one that the weights
  /// or the token files bring, else "char".
  std::string tokenizer;
  TextSourceOptions text;
  std::optional<std::int64_t> layers, heads, context;
  bool recompute = false;
  /// Of a Llama.
  std::optional<std::int64_t> key_heads, mlp_width;
  std::optional<std::string> tie_embeddings;
};

namespace detail {
/// Hidden, so that the types of two plug-ins may have the same name.
template <class T>
[[gnu::visibility("hidden")]] inline const char own_options_key = 0;
}  // namespace detail

/// The options of `millrace train`, each named after its flag (see docs/reference/commands.md).
/// Start from a recipe, and change what you need. An app refuses those that it does not declare.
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
  /// If a recipe leaves it unset, it is `lr_batch_size` or else 32, for each GPU if there are any.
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
  /// If not 0, `accumulate` is by default the least that gives no device more samples at once. It
  /// has no flag.
  std::int64_t largest_share = 0;
  std::optional<std::int64_t> max_steps;
  std::uint64_t seed = 0;
  bool no_eval = false;

  std::string optimizer = "sgd";
  /// A language app leaves it unset, and then takes one that suits the model.
  std::optional<double> lr = 1e-3;
  /// With "muon", the rate of what AdamW takes. Unset, it is in proportion to `lr`.
  std::optional<double> adamw_lr;
  std::optional<double> weight_decay;
  double momentum = 0;
  double beta1 = 0.9;
  std::optional<double> beta2;
  std::optional<double> epsilon;
  double clip_norm = 0;
  std::string schedule = "constant";
  std::string schedule_unit = "epoch";
  /// A language app leaves it unset, and then takes one that suits the run's length.
  std::optional<std::int64_t> warmup = 0;
  std::int64_t restart_period = 8;
  double min_lr = 0;
  std::optional<double> constant_share;
  std::optional<double> ema;

  std::string devices = "auto";
  std::int64_t threads = 0;
  std::string precision = "auto";
  /// What "auto" means on a GPU; bf16 becomes fp16 on one that lacks it. It has no flag.
  std::string gpu_precision = "fp32";
  /// The same on a CPU that multiplies bf16 natively. Any other takes fp32. It has no flag.
  std::string cpu_precision = "fp32";
  bool sync_bn = false;
  bool deterministic = false;
  std::string reduce_precision = "fp32";
  bool no_cuda_graphs = false;
  /// A time, as "90s" or "10m"; "0" for none.
  std::string timeout = "10m";
  std::optional<double> sim_step_ms, sim_link_gbps;
  std::optional<std::string> sim_card;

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

  /// The struct that holds an app's or a plug-in's own options. A model is saved with their values,
  /// and `eval` and `predict` get them back.
  template <class T>
  T& own() {
    std::any& value = owned[&detail::own_options_key<T>];
    return value.has_value() ? std::any_cast<T&>(value) : value.emplace<T>();
  }
  template <class T>
  T own() const {
    const auto found = owned.find(&detail::own_options_key<T>);
    return found == owned.end() ? T{} : std::any_cast<T>(found->second);
  }
  std::map<const void*, std::any> owned;
};

/// Declares options, bound to the fields of its argument.
using DeclareOptions = std::function<Options(TrainOptions&)>;

// Options that several apps declare. All apps have those of the run, the optimizer and the devices.

/// --label-smoothing, which the app gives to its loss, and --balance.
Options classifier_options(TrainOptions& options);
Option label_smoothing_option(TrainOptions& options);
Option dropout_option(TrainOptions& options, std::string_view help);
Option encoding_option(std::string& encoding);
/// For an app that then wires a `ResidentBatcher`.
Option data_on_device_option(TrainOptions& options);

}  // namespace millrace
