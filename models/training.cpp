#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include <fmt/ranges.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/parameter_groups.hpp>
#include <millrace/models/training.hpp>

namespace millrace {
namespace {

void check_amount(const char* name, double value) {
  if (std::isfinite(static_cast<float>(value)) && value >= 0) return;
  throw InputError(fmt::format("the {} must be finite and not negative, but is {}", name, value));
}

void check_optimizer(const Optimizer& optimizer) {
  if (!optimizer.update) throw Error("the optimizer '" + optimizer.name + "' has no `update`");
  check_amount("learning rate", optimizer.lr);
  check_amount("weight decay", optimizer.weight_decay);
}

void check_matrices(const Training& training) {
  for (const detail::TrainedGroup& group : detail::trained_groups(training)) {
    for (const int member : group.members) {
      const Parameters::Entry& entry = training.model.parameters.entries()[member];
      if (!group.optimizer->takes_matrices || entry.shape.rank() >= 2) continue;
      throw InputError(fmt::format(
          "{} takes only matrices and filters, but '{}' is {}; give it a group with another "
          "optimizer, or set `Training::companion`",
          group.optimizer->name, entry.name, to_string(entry.shape)));
    }
  }
}

void check_patterns(const std::vector<std::string>& patterns, const Parameters& parameters) {
  const auto names = parameters.entries() | std::views::transform(&Parameters::Entry::name);
  for (const std::string& pattern : patterns) {
    const auto matches = [&](const std::string& name) { return name_matches(pattern, name); };
    if (std::ranges::any_of(names, matches)) continue;
    constexpr std::size_t shown = 8;
    throw InputError(fmt::format("the pattern '{}' matches no parameter; the model has {}{}",
                                 pattern, fmt::join(names | std::views::take(shown), ", "),
                                 names.size() > shown ? ", ..." : ""));
  }
}

void check_metrics(const std::vector<Metric>& metrics) {
  std::set<std::string> taken{"acc",  "accuracy",  "f1",     "loss",    "micro_f1", "perplexity",
                              "top5", "precision", "recall", "samples", "youden"};
  for (const Metric& metric : metrics) {
    if (metric.name.empty()) throw InputError("a metric needs a name");
    if (!taken.insert(metric.name).second) {
      throw InputError("there is a metric '" + metric.name + "' already; choose another name");
    }
    if (!metric.add || metric.sums < 1) {
      throw InputError("the metric '" + metric.name + "' needs `add`, and at least one sum");
    }
  }
}

void check_resumable(const OptimizerState& saved, const Training& training) {
  if (saved.name != training.optimizer.name) {
    throw InputError("the checkpoint was trained with " + saved.name + ", not " +
                     training.optimizer.name + "; start a new run from its weights with --init");
  }
  for (const auto& [slot, values] : saved.slots) {
    for (const Parameters::Entry& entry : training.model.parameters.entries()) {
      const auto found = values.find(entry.name);
      if (found != values.end() && found->second.shape != entry.shape) {
        throw InputError("the optimizer's " + slot + " of '" + entry.name +
                         "' has the wrong shape");
      }
    }
  }
}

}  // namespace

void Training::check() const {
  if (!model.forward || !loss || !optimizer.update || !schedule) {
    throw Error("training needs a forward function, a loss, an optimizer and a schedule");
  }
  if (real != DType::f32 && real != DType::bf16 && real != DType::f16) {
    throw InputError("a model cannot be trained in " + to_string(real));
  }
  if (reduce_type != DType::f32 && reduce_type != DType::bf16) {
    throw InputError("gradients are reduced in f32 or bf16, not in " + to_string(reduce_type));
  }
  check_metrics(metrics);
  check_optimizer(optimizer);
  if (companion) check_optimizer(*companion);
  check_amount("clipping norm", clip_norm);
  check_amount("alpha of mixup", mixing.mixup);
  check_amount("alpha of cutmix", mixing.cutmix);
  if (!std::isnormal(loss_scaling.initial) || loss_scaling.initial < 0) {
    throw InputError("the loss scale must be finite and above 0");
  }
  check_amount("momentum of the running statistics", statistics_momentum);
  if (statistics_momentum > 1) {
    throw InputError("the momentum of the running statistics must be at most 1");
  }
  for (const ParameterGroup& group : groups) {
    check_amount("rate scale of a group", group.rate_scale);
    check_amount("weight decay of a group", group.weight_decay.value_or(0));
    if (group.optimizer) check_optimizer(*group.optimizer);
    check_patterns(group.patterns, model.parameters);
  }
  check_patterns(frozen, model.parameters);
  if (detail::trained_groups(*this).empty()) {
    throw InputError("there is nothing to train: the model has no parameter that is not frozen");
  }
  check_matrices(*this);
  if (initial) {
    model.parameters.check_fit(initial->weights);
    if (average && !initial->average.empty()) model.parameters.check_fit(initial->average);
    if (initial->optimizer) check_resumable(*initial->optimizer, *this);
  }
}

}  // namespace millrace
