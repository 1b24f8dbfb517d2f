#pragma once

#include <limits>
#include <string_view>

namespace millrace::detail {

/// A flag, and the values that it allows.
struct Option {
  /// Separated by commas, the key in config.toml first.
  std::string_view flags;
  std::string_view value_name;
  std::string_view help;
  /// Separated by "|"; empty for any text.
  std::string_view choices;
  double least = 0;
  double most = std::numeric_limits<float>::max();

  std::string_view flag() const { return flags.substr(0, flags.find(',')); }
};

inline constexpr double most_count = 1e9;
inline constexpr double below_one = 1 - 1e-7;

inline constexpr Option decimal_option{"--decimal", "", "The decimal mark of a CSV file",
                                       "auto|point|comma"};
inline constexpr Option devices_option{"--devices", "SPEC",
                                       "auto, cuda:0,1, cpu, or cpu:N for N replicas"};
inline constexpr Option threads_option{
    "--threads", "N", "Host threads; 0 for what the container allows", "", 0, 1024};
inline constexpr Option precision_option{"--precision", "", "Of activations and products",
                                         "auto|fp32|tf32|bf16|fp16"};

inline constexpr Option plugin_option{"--plugin", "FILE.so", "A library that changes the app"};
/// Resumes a run without the plug-ins that it had.
inline constexpr std::string_view no_plugin = "none";

inline constexpr Option from_option{
    "--from", "FROM", "A run folder, a checkpoint, a safetensors file or folder, or hf:OWNER/NAME"};
inline constexpr Option classes_option{"--classes", "FILE",
                                       "A line for each class, as in synset_words.txt"};
inline constexpr double most_side = 8192;
inline constexpr Option eval_size_option{
    "--eval-size", "N", "The side of the centre crop in evaluation", "", 1, most_side};
inline constexpr Option eval_resize_option{
    "--eval-resize", "N", "The short side before that crop", "", 1, most_side};

inline constexpr Option interpolation_option{"--interpolation", "", "Of resizing",
                                             "bilinear|bicubic"};
inline constexpr Option stem_pool_option{"--stem-pool", "",
                                         "Whether a max-pool follows a ResNet's stem", "yes|no"};

inline constexpr Option encoding_option{
    "--encoding", "NAME", "Of text, tables and label files, such as gbk; by default UTF-8"};
inline constexpr Option tokenizer_option{
    "--tokenizer", "KIND", "char, bpe for GPT-2's, or the path of a tokenizer or a saved model"};
inline constexpr Option context_option{"--context", "N", "The tokens in a sample", "", 1, 1 << 20};

// clang-format off
template <class Text, class Add>
void add_text_options(Text& o, const Add& add) {
  add(o.dialogues, {"--dialogues", "", "Blank lines separate conversations; each line is a turn"});
  add(o.text_field, {"--text-field", "NAME", "Of JSON records: text by default; none to read them raw"});
}

template <class Table, class Add>
void add_table_options(Table& o, const Add& add) {
  add(o.ignore, {"--ignore", "COLUMN", "Leave this column of a table out"});
  add(o.header, {"--header", "", "Whether a table's first row names its columns", "yes|no"});
}

template <class Language, class Add>
void add_language_options(Language& o, const Add& add) {
  add(o.tokenizer, tokenizer_option);
  add_text_options(o.text, add);
  add(o.layers, {"--layers", "N", "Replaces the model's", "", 1, 1024});
  add(o.heads, {"--heads", "N", "Replaces the model's; it must divide the width", "", 1, 1 << 16});
  add(o.context, context_option);
  add(o.recompute, {"--recompute", "", "Run each block again in backward, to save memory"});
}

/// Those that only the image apps take.
template <class Source, class Add>
void add_image_reading_options(Source& o, const Add& add) {
  add(o.classes, classes_option);
  add(o.class_order, {"--class-order", "", "Of class folders with numbers for names", "text|number"});
  add(o.labels, {"--labels", "FILE", "A table of labels for flat folders"});
  add(o.label_column, {"--label-column", "NAME", "The column of that table that holds the class"});
  add(o.val_labels, {"--val-labels", "FILE", "The labels of a flat validation folder"});
  add(o.background, {"--background", "COLOUR", "Behind transparent pixels: white, black, grey or #RRGGBB"});
  add(o.pixel_range, {"--pixel-range", "N", "The value of white in 16-bit images", "", 1, 65535});
}

template <class Source, class Add>
void add_source_options(Source& o, const Add& add) {
  add_image_reading_options(o, add);
  add(o.on_bad_sample, {"--on-bad-sample", "",
                        "For an image that cannot be decoded; a damaged IDX or CSV file always fails",
                        "fail|skip"});
  add(o.max_bad_samples, {"--max-bad-samples", "N",
                          "Skip at most N; by default 100 or 1% if more, but never over half",
                          "", 1, most_count});
}

template <class Images, class Add>
void add_image_options(Images& o, const Add& add) {
  add(o.image_size, {"--image-size", "N", "The side of a training image", "", 1, most_side});
  add(o.eval_size, eval_size_option);
  add(o.eval_resize, eval_resize_option);
  add(o.interpolation, interpolation_option);
  add(o.stem_pool, stem_pool_option);
  add(o.crop_padding, {"--crop-padding", "N", "Around cifar's random crop", "", 0, most_side});
  add(o.min_crop_area, {"--min-crop-area", "X", "Of imagenet's random resized crop", "", 1e-6, 1});
  add(o.flip, {"--flip", "P", "The chance of a mirror image", "", 0, 1});
  add(o.augment, {"--augment", "", "AutoAugment or TrivialAugmentWide", "none|auto|trivial"});
  add(o.erase, {"--erase", "P", "The chance of random erasing", "", 0, 1});
  add(o.mean, {"--mean", "R,G,B", "Of the pixels, from 0 to 1", "", 0, 1});
  add(o.deviation, {"--deviation,--std", "R,G,B", "Of the pixels", "", 1e-6, 1e6});
  add(o.cache, {"--cache", "SIZE", "Keep decoded images in memory, up to 500M, 8G or so"});
  add(o.fast_decode, {"--fast-decode", "", "Decode JPEG files faster, and not exactly"});
}
// clang-format on

/// Calls `visit(group, option, field)` for each field of `TrainOptions` that has a flag. The
/// command line, config.toml and the range checks all come from this one list.
template <class Options, class Visit>
void for_each_train_option(Options& o, const Visit& visit) {
  std::string_view group;
  const auto add = [&](auto& field, const Option& option) { visit(group, option, field); };
  // clang-format off
  group = "Data and files";
  add(o.recipe, {"--recipe", "NAME", "The defaults to start from"});
  add(o.data, {"--data,-d,--dataset", "PATH", "The data; without it, the app's own"});
  add(o.target, {"--target", "NAME", "A CSV file's column to predict; for regression, by default the last"});
  add_table_options(o.table, add);
  add(o.decimal, decimal_option);
  add(o.language.text.encoding, encoding_option);
  add(o.val_data, {"--val-data", "PATH", "A separate validation set"});
  add(o.val_split, {"--val-split", "X", "Samples or tokens held out: a fraction, or a count"});
  add_source_options(o.source, add);
  add(o.out, {"--out", "DIR", "The run folder; if it holds a run, that run resumes"});
  add(o.init, {"--init", "FROM", "Start from these weights"});
  add(o.resume, {"--resume", "FROM", "Go on from this checkpoint, with its optimizer and position"});

  group = "Images";
  add_image_options(o.images, add);

  group = "Text and GPT-2";
  add_language_options(o.language, add);

  group = "Model";
  add(o.model, {"--model", "NAME", "The app's model"});
  add(o.hidden, {"--hidden", "N,N", "The widths of an MLP's hidden layers", "", 1, 1 << 16});
  add(o.width, {"--width", "N", "Of a GPT-2, or of a ResNet's first stage", "", 1, 1 << 16});
  add(o.dropout, {"--dropout", "P", "After each hidden layer; before a ResNet's head; throughout GPT-2",
                  "", 0, below_one});
  add(o.label_smoothing, {"--label-smoothing", "X", "Of the training loss", "", 0, 1});
  add(o.balance, {"--balance", "", "Make unequal classes count equally", "none|loss|sampling"});
  add(o.freeze, {"--freeze", "PATTERN", "Leave these parameters untrained, as fc1 or '*.bias'"});

  group = "Run";
  add(o.epochs, {"--epochs,-e", "N", "In all", "", 1, most_count});
  add(o.batch_size, {"--batch-size,-b", "N", "Over all devices", "", 1, most_count});
  add(o.batch_per_device, {"--batch-per-device", "N", "Set the batch size to N for each device",
                           "", 1, 1e6});
  add(o.scale_lr, {"--scale-lr", "", "Scale the rate by the batch size over the recipe's"});
  add(o.eval_batch_size, {"--eval-batch-size", "N", "Over all devices", "", 1, most_count});
  add(o.train_eval, {"--train-eval", "N", "Training samples to evaluate each epoch: all, none or N"});
  add(o.accumulate, {"--accumulate", "N", "Cut each batch into N micro-batches", "", 1, 1e6});
  add(o.max_steps, {"--max-steps", "N", "Save and stop after N steps in all"});
  add(o.seed, {"--seed,-s", "N", "Of the weights, the order, the split and dropout"});
  add(o.no_eval, {"--no-eval", "", "Skip all evaluation"});

  group = "Optimizer";
  add(o.optimizer, {"--optimizer", "", "As PyTorch's of that name", "sgd|adam|adamw|rmsprop"});
  add(o.lr, {"--lr,--learning-rate", "X", "The rate that the schedule starts from"});
  add(o.weight_decay, {"--weight-decay", "X", "By default the recipe's, else 0.01 for adamw, else 0"});
  add(o.momentum, {"--momentum", "X", "For sgd", "", 0, below_one});
  add(o.beta1, {"--beta1", "X", "For adam and adamw", "", 0, below_one});
  add(o.beta2, {"--beta2", "X", "The decay of squared gradients: 0.999, or 0.9 for rmsprop",
                "", 0, below_one});
  add(o.epsilon, {"--epsilon", "X", "By default 1e-8, or 1e-7 for rmsprop", "", 1e-30});
  add(o.clip_norm, {"--clip-norm", "X", "The largest norm of the gradients; 0 for no limit"});
  add(o.schedule, {"--schedule", "", "Of the rate", "constant|cosine|restarts|noam"});
  add(o.schedule_unit, {"--schedule-unit", "", "For cosine and restarts", "epoch|step"});
  add(o.warmup, {"--warmup", "N", "Units of linear warm-up for cosine; steps for noam"});
  add(o.restart_period, {"--restart-period", "N", "The first period, which then doubles", "", 1,
                         most_count});
  add(o.min_lr, {"--min-lr", "X", "Where a cosine ends"});

  group = "Devices";
  add(o.devices, devices_option);
  add(o.threads, threads_option);
  add(o.precision, precision_option);
  add(o.sync_bn, {"--sync-bn", "", "Share batch statistics, in a model that has batch norm"});
  add(o.deterministic, {"--deterministic", "", "Make a CUDA run repeat bit for bit"});
  add(o.reduce_precision, {"--reduce-precision", "", "Of the gradients that devices exchange", "fp32|bf16"});
  add(o.no_cuda_graphs, {"--no-cuda-graphs", "", "Launch every kernel by itself"});
  add(o.timeout, {"--timeout", "TIME", "Fail after this long without progress, as 90s or 10m; 0 for never"});
  add(o.sim_step_ms, {"--sim-step-ms", "X", "For sim:N: a device's step, whatever its share", "", 1e-3, 1e6});
  add(o.sim_link_gbps, {"--sim-link-gbps", "X", "For sim:N: the link, in gigabits a second", "", 1e-6, 1e6});

  group = "Stages";
  add(o.concurrency, {"--concurrency", "STAGE=N", "The items that a parallel stage works on at once"});
  add(o.prefetch, {"--prefetch", "N", "The batches on their way to each device", "", 2, 1024});
  add(o.memory_budget, {"--memory-budget", "SIZE", "For queues and buffers, as 500M or 8G"});
  add(o.no_tune, {"--no-tune", "", "Keep concurrency and prefetch as they start"});
  add(o.data_on_device, {"--data-on-device", "", "Keep a small data set in each device's memory"});
  add(o.trace, {"--trace", "", "Write trace.json, a timeline for Perfetto"});
  add(o.plugins, plugin_option);

  group = "Checkpoints";
  add(o.save_every, {"--save-every", "WHEN", "auto, epoch, steps, a time as 10m, or as 200,epoch"});
  add(o.keep, {"--keep", "N", "Checkpoints kept besides the best; 0 for all", "", 0, most_count});
  add(o.monitor, {"--monitor", "METRIC", "What makes an epoch the best: a column of log.csv, or none"});
  add(o.patience, {"--patience", "N", "Stop after N epochs without a gain; 0 for never", "", 0,
                   most_count});
  // clang-format on
}

/// The same for what `eval` and `predict` share.
template <class Options, class Visit>
void for_each_use_option(Options& o, const Visit& visit) {
  const auto add = [&](auto& field, const Option& option) { visit("Options", option, field); };
  add(o.from, from_option);
  add_table_options(o.table, add);
  add(o.decimal, decimal_option);
  add(o.text.encoding, encoding_option);
  add_source_options(o.source, add);
  add(o.eval_size, eval_size_option);
  add(o.eval_resize, eval_resize_option);
  add(o.interpolation, interpolation_option);
  add(o.stem_pool, stem_pool_option);
  add(o.context, context_option);
  add_text_options(o.text, add);
  add(o.devices, devices_option);
  add(o.threads, threads_option);
  add(o.precision, precision_option);
  add(o.batch_size, {"--batch-size,-b", "N", "Over all devices", "", 1, most_count});
  add(o.plugins, plugin_option);
}

template <class Options, class Visit>
void for_each_export_option(Options& o, const Visit& visit) {
  visit("Options", from_option, o.from);
  visit("Options", {"--to", "PATH", "The .safetensors file to write; for GPT-2, a folder"}, o.to);
  visit("Options", {"--backbone", "", "Leave out a ResNet's head"}, o.backbone);
}

template <class Options, class Visit>
void for_each_profile_option(Options& o, const Visit& visit) {
  visit("Options", {"--until", "STAGE", "Stop at read, decode, batch or normalize"}, o.until);
  visit("Options", {"--seconds", "X", "How long to measure, without --max-steps"}, o.seconds);
  visit("Options", {"--whole-run", "", "Also evaluate, and log and save to a temporary folder"},
        o.whole_run);
  visit("Options", {"--scaling", "", "Run on 1, 2, ... N of the devices, and compare"}, o.scaling);
  visit("Options", {"--delay", "STAGE=MS", "Make each item of a stage take this much longer"},
        o.delays);
}

template <class Options, class Visit>
void for_each_preview_option(Options& o, const Visit& visit) {
  visit("Options", {"--to", "FILE", "The PNG file to write; by default preview.png"}, o.to);
  visit("Options", {"--count", "N", "The samples to show"}, o.count);
}

template <class Options, class Visit>
void for_each_pack_option(Options& o, const Visit& visit) {
  const auto add = [&](auto& field, const Option& option) { visit("Options", option, field); };
  add(o.data, {"--data,-d,--dataset", "PATH", "Images in any layout that train takes"});
  add(o.to, {"--to,--out", "FILE", "The HDF5 file to make"});
  add(o.size,
      {"--size", "N", "Shrink the short side to N; 0 to keep every size", "", 0, most_side});
  add(o.format,
      {"--format", "", "Raw is faster to read, and about ten times as large", "jpeg|raw"});
  add(o.quality, {"--quality", "N", "Of JPEG", "", 1, 100});
  add_source_options(o.source, add);
  add(o.encoding, encoding_option);
  add(o.threads, threads_option);
}

template <class Options, class Visit>
void for_each_generate_option(Options& o, const Visit& visit) {
  const auto add = [&](auto& field, const Option& option) { visit("Options", option, field); };
  add(o.from, from_option);
  add(o.max_tokens,
      {"--max-tokens", "N", "The most new tokens; 200 by default", "", 0, most_count});
  add(o.temperature, {"--temperature", "T", "Divides the logits; 0 takes the likeliest token"});
  add(o.top_k, {"--top-k", "N", "Draw from the N likeliest tokens; 0 for all"});
  add(o.top_p, {"--top-p", "P", "Draw from the likeliest tokens that add up to P", "", 1e-9, 1});
  add(o.seed, {"--seed,-s", "N", "Of the draws"});
  add(o.devices, {"--devices", "SPEC", "auto, cuda:N or cpu; only the first is used"});
  add(o.threads, threads_option);
  add(o.precision, precision_option);
}

template <class Options, class Visit>
void for_each_tokenize_option(Options& o, const Visit& visit) {
  const auto add = [&](auto& field, const Option& option) { visit("Options", option, field); };
  add(o.data, {"--data,-d,--dataset", "PATH", "A text file, or a folder of them"});
  add(o.to, {"--to,--out", "FILE", "The token file to make"});
  add(o.tokenizer, tokenizer_option);
  add(o.text.encoding, encoding_option);
  add_text_options(o.text, add);
}

}  // namespace millrace::detail
