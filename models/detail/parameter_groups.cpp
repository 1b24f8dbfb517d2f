#include <algorithm>

#include <millrace/models/detail/parameter_groups.hpp>

namespace millrace::detail {
namespace {

bool any_matches(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const auto& one) { return name_matches(one, name); });
}

/// By parameter. A language model's head is a vocabulary, tied or not.
std::vector<bool> hidden_matrices(const Model& model) {
  std::vector<bool> hidden;
  bool has_table = false;
  for (const Parameters::Entry& entry : model.parameters.entries()) {
    const bool is_linear = entry.shape.rank() == 2 && (entry.kind == ParameterKind::plain ||
                                                       entry.kind == ParameterKind::transposed);
    hidden.push_back(is_linear || entry.kind == ParameterKind::filter);
    has_table = has_table || entry.kind == ParameterKind::vocabulary;
  }
  const auto head = std::find(hidden.rbegin(), hidden.rend(), true);
  if (head != hidden.rend() && (model.vocabulary == 0 || !has_table)) *head = false;
  return hidden;
}

}  // namespace

bool is_frozen(const Training& training, const std::string& name) {
  return any_matches(training.frozen, name);
}

std::vector<TrainedGroup> trained_groups(const Training& training) {
  const auto& entries = training.model.parameters.entries();
  const std::vector<bool> hidden = hidden_matrices(training.model);
  const bool has_companion = training.companion && training.optimizer.takes_matrices;
  const ParameterGroup rest;
  std::vector<TrainedGroup> groups(2 * (training.groups.size() + 1));
  for (int i = 0; i < std::ssize(entries); ++i) {
    const std::string& name = entries[i].name;
    if (entries[i].kind == ParameterKind::statistic || is_frozen(training, name)) continue;
    const auto found = std::ranges::find_if(training.groups, [&](const ParameterGroup& group) {
      return any_matches(group.patterns, name);
    });
    const ParameterGroup& given = found != training.groups.end() ? *found : rest;
    const bool is_companions = has_companion && !given.optimizer && !hidden[i];
    const std::optional<Optimizer>& own = is_companions ? training.companion : given.optimizer;

    TrainedGroup& group = groups[(2 * (found - training.groups.begin())) + (is_companions ? 0 : 1)];
    group.members.push_back(i);
    group.optimizer = own ? &*own : &training.optimizer;
    if (given.schedule) group.own_schedule = &given.schedule;
    group.rate_scale = static_cast<float>(given.rate_scale);
    group.weight_decay =
        static_cast<float>(given.weight_decay.value_or(group.optimizer->weight_decay));
    group.has_own_state = own || given.schedule;
  }
  std::erase_if(groups, [](const TrainedGroup& group) { return group.members.empty(); });
  return groups;
}

}  // namespace millrace::detail
