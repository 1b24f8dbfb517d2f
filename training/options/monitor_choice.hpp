#pragma once

#include <vector>

#include <millrace/training/run.hpp>

namespace millrace::detail {

/// What --monitor and --patience come to in this run. Throws `InputError`, with the metrics that
/// the run has, if they ask for another. Any metric of validation may be the model's own.
Monitor monitor_for(const Run::State& run);

/// The same check, once the model's own metrics are known.
void check_monitor(const Run::State& run, const std::vector<Metric>& own);

}  // namespace millrace::detail
