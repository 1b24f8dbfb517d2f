#pragma once

// What the losses and the scoring of a pass share.

#include <millrace/models/tape.hpp>

namespace millrace::detail {

/// i32 [rows]: the class of each row of `logits`, or the likeliest of its soft ones. Throws an
/// `Error` that names the first target, if that does not fit.
Tensor classes_of_rows(Tape& tape, const TensorView& logits, const NamedValues& targets);

}  // namespace millrace::detail
