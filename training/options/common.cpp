// The options that all apps have, and those that several declare.
#include <millrace/training/options/declared.hpp>

namespace millrace {
namespace detail {
namespace {

// clang-format off
Options file_options(TrainOptions& o) {
  return {
      {&o.recipe, "--recipe", "NAME", "The defaults to start from"},
      {&o.data, "--data,-d,--dataset", "PATH", "The data; without it, the app's own",
       {.effect = Effect::none, .is_path = true}},
      {&o.val_data, "--val-data", "PATH", "A separate validation set",
       {.effect = Effect::none, .is_path = true, .reads_data = true}},
      {&o.val_split, "--val-split", "X", "Samples or tokens held out: a fraction, or a count",
       {.least = 0, .yields_to = "val-data"}},
      {&o.out, "--out", "DIR", "The run folder; if it holds a run, that run resumes",
       {.lasts = Lifetime::start, .is_path = true}},
      {&o.init, "--init", "FROM", "Start from these weights",
       {.effect = Effect::none, .is_path = true, .yields_to = "resume"}},
      {&o.resume, "--resume", "FROM", "Go on from this checkpoint, with its optimizer and position",
       {.lasts = Lifetime::start, .is_path = true, .yields_to = "init"}}};
}

Options length_options(TrainOptions& o) {
  return {
      {&o.epochs, "--epochs,-e", "N", "In all", {1, most_count}},
      {&o.batch_size, "--batch-size,-b", "N", "Over all devices",
       {.least = 1, .most = most_count, .for_inference = true}},
      {&o.batch_per_device, "--batch-per-device", "N", "Set the batch size to N for each device",
       {.least = 1, .most = 1e6, .yields_to = "batch-size"}},
      {&o.scale_lr, "--scale-lr", "", "Scale the learning rate by the batch size over the recipe's"},
      {&o.eval_batch_size, "--eval-batch-size", "N", "Over all devices", {1, most_count, Effect::none}},
      {&o.train_eval, "--train-eval", "N", "Training samples to evaluate each epoch: all, none or N"},
      {&o.accumulate, "--accumulate", "N", "Cut each batch into N micro-batches", {1, 1e6}},
      {&o.max_steps, "--max-steps", "N", "Save and stop after N steps in all",
       {.least = 0, .lasts = Lifetime::start}},
      {&o.seed, "--seed,-s", "N", "Of the weights, the order, the split and dropout"},
      {&o.no_eval, "--no-eval", "", "Skip all evaluation", {.lasts = Lifetime::start}}};
}

Options optimizer_options(TrainOptions& o) {
  const auto part_of = [](std::string_view choice, std::string_view only_with, OptionTraits range) {
    range.part_of = choice;
    range.only_with = only_with;
    return range;
  };
  return {
      {&o.optimizer, "--optimizer", "sgd|adam|adamw|rmsprop|muon", "As PyTorch's; muon takes the hidden matrices, and leaves the rest to AdamW"},
      {&o.lr, "--lr,--learning-rate", "X", "The learning rate that the schedule starts from", {0}},
      {&o.adamw_lr, "--adamw-lr", "X", "For muon: the same of embeddings, the head, norms and biases",
       part_of("optimizer", "muon", {0})},
      {&o.weight_decay, "--weight-decay", "X", "Unless the recipe sets it, 0.01 for adamw, else 0",
       part_of("optimizer", "", {0})},
      {&o.momentum, "--momentum", "X", "For sgd and muon", part_of("optimizer", "sgd|muon", {0, below_one})},
      {&o.beta1, "--beta1", "X", "For adam, adamw and muon's AdamW", part_of("optimizer", "adam|adamw|muon", {0, below_one})},
      {&o.beta2, "--beta2", "X", "Unless the recipe sets it, 0.999, or 0.9 for rmsprop",
       part_of("optimizer", "adam|adamw|rmsprop|muon", {0, below_one})},
      {&o.epsilon, "--epsilon", "X", "Unless the recipe sets it, 1e-8, or 1e-7 for rmsprop",
       part_of("optimizer", "adam|adamw|rmsprop|muon", {1e-30})},
      {&o.clip_norm, "--clip-norm", "X", "The largest norm of the gradients; 0 for no limit", {0}},
      {&o.ema, "--ema", "X", "Keep a moving average of the weights, with torchvision's decay X; 0 for none", {0, below_one}},
      {&o.freeze, "--freeze", "PATTERN", "Leave these parameters untrained, as fc1 or '*.bias'"},
      {&o.schedule, "--schedule", "constant|cosine|linear|restarts|noam", "Of the learning rate"},
      {&o.schedule_unit, "--schedule-unit", "epoch|step", "For cosine and restarts, and for linear's warm-up",
       part_of("schedule", "cosine|linear|restarts", {})},
      {&o.warmup, "--warmup", "N", "Units of linear warm-up for cosine and linear; steps for noam",
       part_of("schedule", "cosine|linear|noam", {0})},
      {&o.constant_share, "--constant-share", "X", "For linear: the share of the run before the rate falls",
       part_of("schedule", "linear", {0, 1})},
      {&o.restart_period, "--restart-period", "N", "The first period, which then doubles",
       part_of("schedule", "restarts", {1, most_count})},
      {&o.min_lr, "--min-lr", "X", "Where a cosine or a line ends", part_of("schedule", "cosine|linear|restarts", {0})}};
}

constexpr OptionTraits of_machine{.effect = Effect::none, .lasts = Lifetime::machine, .per_rank = true};

Options device_options(TrainOptions& o) {
  OptionTraits timeout = of_machine;
  timeout.for_inference = true;
  return {
      {&o.devices, "--devices", "SPEC", "auto, cuda:0,1, cpu, or cpu:N for N replicas",
       {.effect = Effect::none, .per_rank = true, .for_inference = true}},
      threads_option(o.threads),
      precision_option(o.precision),
      {&o.sync_bn, "--sync-bn", "", "Share batch statistics, in a model that has batch norm"},
      {&o.deterministic, "--deterministic", "", "Make a CUDA run repeat bit for bit", no_effect},
      {&o.reduce_precision, "--reduce-precision", "fp32|bf16", "Of the gradients that devices exchange"},
      {&o.no_cuda_graphs, "--no-cuda-graphs", "", "Launch every kernel by itself", of_machine},
      {&o.timeout, "--timeout", "TIME", "Fail after this long without progress, as 90s; 0 for never", timeout},
      {&o.sim_card, "--sim-card", "a100|h100", "For sim:N: the 80 GB card that sets the times, and what fits"},
      {&o.sim_step_ms, "--sim-step-ms", "X", "For sim:N: a device's step, whatever its share", {1e-3, 1e6}},
      {&o.sim_link_gbps, "--sim-link-gbps", "X", "For sim:N: the link, in gigabits a second", {1e-6, 1e6}}};
}

Options stage_options(TrainOptions& o) {
  return {
      {&o.concurrency, "--concurrency", "STAGE=N", "The items that a parallel stage works on at once", of_machine},
      {&o.prefetch, "--prefetch", "N", "The batches on their way to each device",
       {.least = 2, .most = 1024, .effect = Effect::none, .lasts = Lifetime::machine, .per_rank = true}},
      {&o.memory_budget, "--memory-budget", "SIZE", "For queues and buffers, as 500M or 8G", of_machine},
      {&o.no_tune, "--no-tune", "", "Keep concurrency and prefetch as they start", of_machine},
      {&o.trace, "--trace", "", "Write trace.json, a timeline for Perfetto",
       {.lasts = Lifetime::start, .per_rank = true}},
      plugin_option(o.plugins)};
}

Options checkpoint_options(TrainOptions& o) {
  return {
      {&o.save_every, "--save-every", "WHEN", "auto, epoch, steps, a time as 10m, or as 200,epoch", no_effect},
      {&o.keep, "--keep", "N", "Checkpoints kept besides the best; 0 for all", {0, most_count, Effect::none}},
      {&o.monitor, "--monitor", "METRIC", "What makes an epoch the best: a column of log.csv, or none"},
      {&o.patience, "--patience", "N", "Stop after N epochs without a gain; 0 for never", {0, most_count}}};
}
// clang-format on

}  // namespace

Options common_options(TrainOptions& options) {
  return joined(
      {joined({file_options(options), bad_sample_options(options.source)}, "Data and files"),
       joined({length_options(options)}, "Run"), joined({optimizer_options(options)}, "Optimizer"),
       joined({device_options(options)}, "Devices"), joined({stage_options(options)}, "Stages"),
       joined({checkpoint_options(options)}, "Checkpoints")});
}

Options bad_sample_options(ImageSourceOptions& source) {
  return {{&source.on_bad_sample, "--on-bad-sample", "fail|skip",
           "For an image that cannot be decoded; a damaged IDX or CSV file always fails",
           OptionTraits{.effect = Effect::none, .for_inference = true}},
          {&source.max_bad_samples, "--max-bad-samples", "N",
           "Skip at most N; by default 100 or 1% if more, but never over half",
           OptionTraits{
               .least = 1, .most = most_count, .effect = Effect::none, .for_inference = true}}};
}

Options profile_options(ProfileOptions& o) {
  return {
      {&o.until, "--until", "STAGE", "Stop at read, decode, batch or normalize"},
      {&o.seconds, "--seconds", "X", "How long to measure, without --max-steps"},
      {&o.whole_run, "--whole-run", "", "Also evaluate, and log and save to a temporary folder"},
      {&o.scaling, "--scaling", "", "Run on 1, 2, ... N of the devices, and compare"},
      {&o.tries, "--try", "", "Also run the verdict's cures, and print the best command"},
      {&o.delays, "--delay", "STAGE=MS", "Make each item of a stage take this much longer"}};
}

Option from_option(std::string& from) {
  return {&from, "--from", "FROM",
          "A run folder, a checkpoint, a safetensors file or folder, or hf:OWNER/NAME"};
}

Option plugin_option(std::vector<std::string>& plugins) {
  constexpr OptionTraits traits{.is_path = true, .or_names = no_plugin, .for_inference = true};
  return {&plugins, "--plugin", "FILE.so", "A library that changes the app", traits};
}

Option threads_option(std::int64_t& threads) {
  constexpr OptionTraits traits{
      .least = 0, .most = 1024, .effect = Effect::none, .per_rank = true, .for_inference = true};
  return {&threads, "--threads", "N", "Host threads; 0 for what the container allows", traits};
}

Option precision_option(std::string& precision) {
  return {&precision, "--precision", "auto|fp32|tf32|bf16|fp16", "Of activations and matmuls",
          inference_too};
}

}  // namespace detail

Options classifier_options(TrainOptions& options) {
  return {
      label_smoothing_option(options),
      {&options.balance, "--balance", "none|loss|sampling", "Make unequal classes count equally"}};
}

Option label_smoothing_option(TrainOptions& options) {
  return {&options.label_smoothing, "--label-smoothing", "X", "Of the training loss", {0, 1}};
}

Option dropout_option(TrainOptions& options, std::string_view help) {
  return {&options.dropout, "--dropout", "P", help, {0, detail::below_one}};
}

Option encoding_option(std::string& encoding) {
  return {&encoding, "--encoding", "NAME",
          "Of text, tables and label files, such as gbk; by default UTF-8", of_reading};
}

Option data_on_device_option(TrainOptions& options) {
  constexpr OptionTraits traits{.effect = Effect::none, .per_rank = true};
  return {&options.data_on_device, "--data-on-device", "",
          "Keep a small data set in each device's memory", traits};
}

}  // namespace millrace
