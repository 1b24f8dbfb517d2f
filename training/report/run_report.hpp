#pragma once

#include <string>

#include <millrace/training/options.hpp>
#include <millrace/training/summary.hpp>

namespace millrace::detail {

/// Writes report.html, and trace.json if there are spans, to the summary's folder.
/// If the disk refuses, it only says so.
void write_run_report(const Summary& summary, const TrainOptions& options);

/// Chooses a profile's folder from --out, notes it in the summary, and writes the summary and the
/// report there. If the disk refuses, it only says so.
void write_profile(Summary& summary, const TrainOptions& options, const std::string& out);

}  // namespace millrace::detail
