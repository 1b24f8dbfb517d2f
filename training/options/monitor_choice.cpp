#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/options/checks.hpp>

namespace millrace::detail {

Monitor monitor_for(const Run::State& run, const std::vector<Metric>* own) {
  const TrainOptions& options = run.options;
  const std::int64_t classes = run.model.class_count();
  const bool has_tokens = run.data.train_tokens > 0;
  // --no-eval holds for one start, so a later one may have the metric.
  const bool validates = run.data.parts.held_out || options.no_eval;
  Words metrics{"train_loss"};
  if (classes > 0 || has_tokens) metrics.emplace_back("train_acc");
  if (validates) {
    metrics.emplace_back("val_loss");
    if (has_tokens) metrics.insert(metrics.end(), {"val_acc", "val_perplexity"});
    if (classes > 0) {
      metrics.insert(metrics.end(), {"val_acc", "val_precision", "val_recall", "val_f1",
                                     "val_micro_f1", "val_youden"});
    }
    if (classes > 5) metrics.emplace_back("val_top5");
    for (const Metric& metric : own ? *own : std::vector<Metric>{})
      metrics.push_back("val_" + metric.name);
  }
  const bool is_of_validation = options.monitor.starts_with("val_");
  if ((own == nullptr && validates && is_of_validation) ||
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
