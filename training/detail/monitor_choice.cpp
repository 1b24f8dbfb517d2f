#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/training/detail/app.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/monitor_choice.hpp>
#include <millrace/training/detail/quantities.hpp>

namespace millrace::detail {

void add_evaluations(const TrainOptions& options, const DatasetSplit& parts,
                     SamplerOptions& sampling) {
  if (const std::int64_t most = train_eval_samples(options.train_eval);
      most > 0 && !options.no_eval) {
    sampling.evaluations.push_back(
        {.name = "train", .dataset = 0, .size = parts.kept->size(), .thinned_to = most});
  }
  if (parts.held_out) sampling.evaluations.push_back({"val", 1, parts.held_out->size()});
}

Monitor monitor_for(const TrainOptions& options, const Json& model, bool validates,
                    const std::vector<Metric>* own) {
  const App& app = find_app(options.app);
  // --no-eval holds for one start, so a later one may have the metric.
  validates = validates || options.no_eval;
  std::vector<std::string> metrics{"train_loss"};
  if (app.has_classes() || app.is_for_text()) metrics.emplace_back("train_acc");
  if (validates) metrics.emplace_back("val_loss");
  if (validates && app.is_for_text()) metrics.insert(metrics.end(), {"val_acc", "val_perplexity"});
  if (validates && app.has_classes()) {
    metrics.insert(metrics.end(), {"val_acc", "val_precision", "val_recall", "val_f1",
                                   "val_micro_f1", "val_youden"});
    if (model.at("classes") > 5) metrics.emplace_back("val_top5");
  }
  if (validates && own != nullptr) {
    for (const Metric& metric : *own) metrics.push_back("val_" + metric.name);
  }
  const bool is_extended = has_extensions(options);
  const bool may_be_own =
      own == nullptr && is_extended && validates && options.monitor.starts_with("val_");
  if (may_be_own || std::ranges::count(metrics, options.monitor) > 0) {
    if (options.no_eval && options.monitor.starts_with("val_")) return {};
    return {options.monitor, static_cast<int>(options.patience)};
  }
  // A recipe's own choice gives way when its validation is turned off.
  const TrainOptions recipe = app.recipe(options.recipe);
  const bool is_off = options.monitor == "none" || options.monitor == recipe.monitor;
  if (is_off && (options.patience == 0 || options.patience == recipe.patience)) return {};
  std::string names;
  for (const std::string& metric : metrics) names += (names.empty() ? "" : ", ") + metric;
  throw InputError(fmt::format(
      "{} one of this run's metrics ({}){}",
      is_off ? "--patience needs --monitor with" : "--monitor " + options.monitor + " is not",
      names, validates ? "" : "; --val-split adds those of a validation set"));
}

}  // namespace millrace::detail
