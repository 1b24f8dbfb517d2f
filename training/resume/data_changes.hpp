#pragma once

// What a resumed run does about training data that has changed.

#include <string>
#include <vector>

#include <millrace/training/detail/assembly.hpp>

namespace millrace::detail {

/// Throws an `InputError` that says what differs and how to go on, unless the data is what the
/// resumed run was trained on. Image files may be gone, and count as bad samples; those that one of
/// `faults` names may be gone or mended whatever the limit on bad samples is.
void check_same_data(const Run::State& run, const std::vector<std::string>& faults);

/// How to start a new run from `saved`.
std::string way_to_start_anew(const SavedModel& saved);

}  // namespace millrace::detail
