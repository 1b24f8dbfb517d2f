#pragma once

// Later epochs can be compared with the best only on the same validation set.

#include <millrace/training/detail/assembly.hpp>
namespace millrace::detail {

/// If the validation set or its crops are not those of the resumed checkpoint, scores best.h5 on
/// them, and stores that score in the resumed state and, with `about`, in best.h5. All ranks call
/// it.
void score_best_again(Run::State& run, const About& about);

}  // namespace millrace::detail
