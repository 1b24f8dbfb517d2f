#pragma once

// All that a graph needs from above. training/report/ defines these, in the same library, since a
// verdict names flags and a profile writes pages.

#include <millrace/pipeline/report.hpp>

namespace millrace::detail {

/// Keeps the remarks that stages have made, and traces the devices' wait for input to its stage.
void add_verdict(GraphReport& report);

/// MILLRACE_PROFILE=1 asks every run for its report on standard error. Any other value that
/// switches it on names a folder, which also gets the page and the trace, under the first number
/// that is not the user's.
bool is_trace_requested();
void write_requested_profile(const GraphReport& report);

}  // namespace millrace::detail
