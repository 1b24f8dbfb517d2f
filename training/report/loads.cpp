#include <algorithm>

#include <millrace/training/report/loads.hpp>

namespace millrace::detail {
namespace {

std::vector<std::size_t> indices_of(const std::vector<std::string>& names,
                                    const std::vector<StageReport>& stages) {
  std::vector<std::size_t> indices;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(stages, name, &StageReport::name);
    if (found != stages.end()) indices.push_back(found - stages.begin());
  }
  return indices;
}

bool is_left_out(const StageReport& stage, const StageReport* without) {
  return without != nullptr && family_of(stage) == family_of(*without);
}

}  // namespace

std::string_view family_of(const StageReport& stage) {
  const std::string_view name = stage.name;
  return name.ends_with(']') ? name.substr(0, name.rfind('[')) : name;
}

double threads_used(const StageReport& stage) {
  return stage.is_async ? 0 : stage.busy * stage.concurrency;
}

Loads::Loads(const GraphReport& report)
    : report_(&report), places_(report.stages.size(), Place::input) {
  const std::vector<StageReport>& stages = report.stages;
  for (const StageReport& stage : stages) {
    inputs_.push_back(indices_of(stage.inputs, stages));
    feedback_.push_back(indices_of(stage.feedback, stages));
  }
  std::vector<bool> leads_back(stages.size());
  for (std::size_t i = 0; i < stages.size(); ++i) {
    const auto is_past_input = [&](std::size_t input) { return places_[input] != Place::input; };
    if (std::ranges::any_of(inputs_[i], is_past_input)) places_[i] = Place::output;
    if (stages[i].role != StageRole::computes) continue;
    places_[i] = Place::issuing;
    for (const std::size_t last : feedback_[i]) leads_back[last] = true;
  }
  for (std::size_t i = stages.size(); i-- > 0;) {
    if (!leads_back[i] || places_[i] == Place::input) continue;
    places_[i] = Place::issuing;
    for (const std::size_t input : inputs_[i]) leads_back[input] = true;
  }
}

// Reading back is busy while it waits for the devices. Copying shares a thread with the stages that
// issue, and is busy while it queues behind them.
bool Loads::is_waiting(const StageReport& stage) const {
  return stage.role == StageRole::reads_back ||
         (stage.role == StageRole::copies && stage.busy < 1.25 * loop());
}

const StageReport* Loads::busiest(Place where) const {
  // Short of saturation, stages compete for the threads, and the one that takes most is at fault.
  const auto rank = [](const StageReport& stage) {
    return std::pair(stage.busy >= 0.85, std::max(stage.busy, threads_used(stage)));
  };
  const auto is_below = [&](const StageReport& one, const StageReport& other) {
    return rank(one).first && rank(other).first ? one.busy < other.busy : rank(one) < rank(other);
  };
  const StageReport* found = nullptr;
  for (const StageReport& stage : report_->stages) {
    if (place(stage) != where || is_waiting(stage)) continue;
    if (found == nullptr || is_below(*found, stage)) found = &stage;
  }
  return found;
}

double Loads::pool(const StageReport* without) const {
  double used = 0;
  for (const StageReport& stage : report_->stages) {
    if (is_left_out(stage, without)) continue;
    used += threads_used(stage) * (is_aside(stage) ? stage.on_core.value_or(1) : 1);
  }
  return used / std::max(report_->threads, 1);
}

std::vector<double> Loads::paths_from(std::size_t first, const StageReport* without) const {
  const std::vector<StageReport>& stages = report_->stages;
  std::vector<double> paths(stages.size(), -1);
  for (std::size_t i = first; i < stages.size(); ++i) {
    double before = i == first ? 0 : -1;
    for (const std::size_t input : inputs_[i]) before = std::max(before, paths[input]);
    if (before >= 0) paths[i] = before + (is_left_out(stages[i], without) ? 0 : stages[i].busy);
  }
  return paths;
}

double Loads::loop(const StageReport* without) const {
  double most = 0;
  for (std::size_t first = 0; first < feedback_.size(); ++first) {
    if (feedback_[first].empty()) continue;
    const std::vector<double> paths = paths_from(first, without);
    for (const std::size_t last : feedback_[first]) most = std::max(most, paths[last]);
  }
  return std::min(most, 1.0);
}

double Loads::highest(const StageReport* without) const {
  double most = std::max(pool(without), loop(without));
  for (const StageReport& stage : report_->stages) {
    const bool can_widen = stage.is_parallel && !stage.is_async && !is_aside(stage);
    if (!can_widen && !is_left_out(stage, without) && !is_waiting(stage)) {
      most = std::max(most, stage.busy);
    }
  }
  return std::min(most, 1.0);
}

}  // namespace millrace::detail
