#pragma once

// What a run says on standard error before its first step.

#include <string>
#include <vector>

#include <millrace/training/detail/resume.hpp>
#include <millrace/training/detail/run_data.hpp>

namespace millrace::detail {

std::vector<std::string> device_names(const Devices& devices);

/// What is trained where, on `samples` samples, and what in the options may surprise.
void announce_run(const RunData& run, const Devices& devices, const Monitor& monitor);

/// What it starts from. `import_report` is that of `App::start_from`.
void announce_start(const Start& start, const TrainOptions& options,
                    const std::string& import_report);

/// Empty, unless the model or the weights that it starts from have seen the validation set.
std::string leak_warning(const RunData& run, const Start& start);

/// What was read, in a few lines.
void announce_data(const DataDescription& description);

}  // namespace millrace::detail
