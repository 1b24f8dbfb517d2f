#pragma once

// Later epochs can be compared with the best only on the same validation set.

#include <millrace/training/detail/run_data.hpp>

namespace millrace::detail {

/// If the validation set or its crops are not those of the resumed checkpoint, scores best.h5 on
/// them, and stores that score in `resumed` and, with `about`, in best.h5. All ranks call it.
void score_best_again(SavedModel& resumed, const About& about, const RunFolder& folder,
                      const RunData& run, const Team& team, const Devices& devices,
                      const BadSamples& bad_samples, const RunOptions& running);

}  // namespace millrace::detail
