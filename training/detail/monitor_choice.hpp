#pragma once

#include <millrace/training/detail/app.hpp>

namespace millrace::detail {

/// Adds the evaluations that follow each epoch.
void add_evaluations(const TrainOptions& options, const DatasetSplit& parts,
                     SamplerOptions& sampling);

/// What --monitor and --patience come to in this run. Throws `InputError`, with the metrics that
/// the run has, if they ask for another.
/// `own` are the extensions' metrics. Until those are known, any of validation may be among them.
Monitor monitor_for(const TrainOptions& options, const Json& model, bool validates,
                    const std::vector<Metric>* own = nullptr);

}  // namespace millrace::detail
