#pragma once

// What a resumed run does about training data that has changed.

#include <string>
#include <vector>

#include <millrace/training/detail/run_data.hpp>

namespace millrace::detail {

/// Throws an `InputError` that says what differs and how to go on, unless the data is what `saved`
/// was trained on. Image files may be gone, and count as bad samples; those that one of `faults`
/// names may be gone or mended whatever the limit on bad samples is.
void check_same_data(const SavedModel& saved, const RunData& run,
                     const std::vector<std::string>& faults);

/// How to start a new run from `saved`.
std::string way_to_start_anew(const SavedModel& saved);

}  // namespace millrace::detail
