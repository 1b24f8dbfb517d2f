#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/options/checks.hpp>

namespace millrace::detail {

namespace {

/// Those beside the loss, once the graph's batches are known.
Words validation_metrics(const Run::State& run, const Training& training) {
  const TensorShape target = run.batch_shape.all_targets()[0];
  const Task task = training.loss.task_for(target.type);
  Words names;
  if (training.model.vocabulary > 0 && task == Task::classes) {
    names = {"acc", "perplexity"};
  } else if (task != Task::values) {
    names = {"acc", "precision", "recall", "f1", "micro_f1"};
    names.emplace_back(task == Task::labels ? "label_accuracy" : "youden");
    if (task == Task::classes && run.model.class_count() > 5) names.emplace_back("top5");
    const bool has_class_axis = target.type != DType::i32 && target.shape.rank() > 0;
    const Shape rows = has_class_axis ? target.shape.with(-1, 1) : target.shape;
    if (task == Task::labels || rows.elements() > 1) names.emplace_back("iou");
  }
  for (const Metric& metric : training.metrics) names.push_back(metric.name);
  for (std::string& name : names) name.insert(0, "val_");
  return names;
}

}  // namespace

Monitor monitor_for(const Run::State& run, const Training* training) {
  const TrainOptions& options = run.options;
  // --no-eval holds for one start, so a later one may have the metric.
  const bool validates = run.data.parts.held_out || options.no_eval;
  Words metrics{"train_loss"};
  if (training == nullptr
          ? run.model.class_count() > 0 || run.data.train_tokens > 0
          : training->loss.task_for(run.batch_shape.all_targets()[0].type) == Task::classes) {
    metrics.emplace_back("train_acc");
  }
  if (validates) {
    metrics.emplace_back("val_loss");
    if (training != nullptr) {
      std::ranges::move(validation_metrics(run, *training), std::back_inserter(metrics));
    }
  }
  for (const std::string& name : options.ema.value_or(0) > 0 ? metrics : Words{}) {
    if (name.starts_with("val_")) metrics.push_back("val_ema_" + name.substr(4));
  }
  const bool is_of_validation = options.monitor.starts_with("val_");
  if ((training == nullptr && validates && is_of_validation) ||
      std::ranges::count(metrics, options.monitor) > 0) {
    if (options.no_eval && is_of_validation) return {};
    return {options.monitor, static_cast<int>(options.patience),
            options.recipe == run.app->finetune_recipe};
  }
  // A recipe's own choice gives way when its validation is turned off.
  const TrainOptions usual = recipe(*run.app, options.recipe);
  const bool is_off = options.monitor == "none" || (options.monitor == usual.monitor && !validates);
  if (is_off && (options.patience == 0 || options.patience == usual.patience)) return {};
  throw InputError(fmt::format(
      "{} one of this run's metrics ({}){}",
      is_off ? "--patience needs --monitor with" : "--monitor " + options.monitor + " is not",
      in_prose(metrics, ", "), validates ? "" : "; --val-split adds those of a validation set"));
}

}  // namespace millrace::detail
