#pragma once

// Whether a model is still the same without the extensions that it was trained with.

#include <millrace/training/detail/run_data.hpp>
#include <millrace/training/detail/saved_model.hpp>

namespace millrace::detail {

/// Whether a few samples give other outputs without the run's extensions. All ranks call it.
bool extensions_change_outputs(const RunData& run, const Team& team, const Devices& devices,
                               const BadSamples& bad_samples, const RunOptions& running);

/// Throws `InputError` if the model is another without its plug-in, and there is none.
void expect_plugin(const SavedModel& saved, const std::vector<std::string>& plugins,
                   const std::vector<Extension>& own);

}  // namespace millrace::detail
