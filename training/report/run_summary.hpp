#pragma once

// How a run fills in and stores its summary.

#include <millrace/stages/run_folder.hpp>
#include <millrace/stages/step.hpp>
#include <millrace/training/summary.hpp>

namespace millrace::detail {

/// The status, the position and the timing, from the last step that the graph finished.
void fill_summary(const Step& last, const GraphReport& report, bool has_tokens, Summary& summary);

/// Never throws: the first error is the one to report, and a full disk would fail this too.
void write_summary_of_failure(const RunFolder& folder, const Summary& summary);

}  // namespace millrace::detail
