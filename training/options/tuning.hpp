#pragma once

// --concurrency, --prefetch, --memory-budget, --no-tune and --data-on-device.

#include <string>

#include <millrace/pipeline/graph.hpp>
#include <millrace/training/options.hpp>

namespace millrace::detail {

/// Throws `InputError` for a value that is misspelt.
RunOptions run_options_for(const TrainOptions& options);

/// Throws `InputError` if the options ask for it, and an extension rules it out.
void check_data_on_device(const TrainOptions& options);

/// Throws `InputError` unless the options suit the graph. Returns a sentence on what they allow it.
std::string check_tuning(const Graph& graph, const TrainOptions& options, RunOptions tuning);

/// glibc keeps freed memory for each thread. This holds that to an eighth of a small budget.
void fit_allocator(const RunOptions& checked);

}  // namespace millrace::detail
