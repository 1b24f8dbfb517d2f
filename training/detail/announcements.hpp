#pragma once

// What a run says on standard error before its first step.

#include <string>
#include <vector>

#include <millrace/training/detail/assembly.hpp>

namespace millrace::detail {

std::vector<std::string> device_names(const Devices& devices);

/// What is trained where, and what in the options may surprise. See `run_title`.
void announce_run(const Run::State& run, const std::string& title);

/// What it starts from.
void announce_start(const Run::State& run);

/// Empty, unless the model or the weights that it starts from have seen the validation set.
std::string leak_warning(const RunData& run, const Start& start);

/// What was read, in a few lines.
void announce_data(const DataDescription& description);

/// Says so if Muon gets no parameter.
void announce_optimizer(const Training& training);

}  // namespace millrace::detail
