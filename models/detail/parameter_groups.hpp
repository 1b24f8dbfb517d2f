#pragma once

#include <string>
#include <vector>

#include <millrace/models/training.hpp>

namespace millrace::detail {

/// Parameters that are updated alike. It points into its `Training`.
struct TrainedGroup {
  std::vector<int> members;
  const Optimizer* optimizer = nullptr;
  const Schedule* own_schedule = nullptr;
  float rate_scale = 1;
  float weight_decay = 0;
  /// Its optimizer or its schedule is not the run's, so it needs an `ops::UpdateState` of its own.
  bool has_own_state = false;
};

/// The user's groups and then the rest, each as the companion's members and the others. None is
/// empty, and none holds a statistic or a frozen parameter.
std::vector<TrainedGroup> trained_groups(const Training& training);

bool is_frozen(const Training& training, const std::string& name);

}  // namespace millrace::detail
