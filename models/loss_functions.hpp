#pragma once

// PyTorch's losses with `reduction="none"`, as terms of a `ComposedLoss`. They compute and return
// f32, whatever the logits' type.

#include <millrace/models/functions.hpp>

namespace millrace {

/// Of logits [..., classes]; the result is [...]. Targets are i32 classes [...], where a negative
/// one has the loss 0, or probabilities [..., classes]. Only training is smoothed.
Value cross_entropy(Tape& tape, const Value& logits, const Value& targets,
                    float label_smoothing = 0);

/// `binary_cross_entropy_with_logits`, for each logit. Targets are u8 or real, from 0 to 1.
/// `pos_weight` is none, or f32 that broadcasts to the logits.
Value binary_cross_entropy(Tape& tape, const Value& logits, const Value& targets,
                           const Value& pos_weight = {});

}  // namespace millrace
