// Whether a model is still the same without the extensions that it was trained with.
#pragma once

#include <millrace/training/detail/assembly.hpp>

namespace millrace::detail {

/// Whether a few samples give other outputs without the run's extensions. All ranks call it.
bool extensions_change_outputs(const Run::State& run);

/// Throws `InputError` if the model is another without its plug-in, and the options have none.
void expect_plugin(const SavedModel& saved, const TrainOptions& options);

}  // namespace millrace::detail
