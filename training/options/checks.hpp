#pragma once

#include <string>

#include <millrace/training/app.hpp>

namespace millrace::detail {

/// Throws an `InputError` that names the flag whose value is not allowed. Returns the options with
/// the app's and the recipe's names, and with all that differ from the recipe among `given`.
TrainOptions checked_for_training(const App& app, TrainOptions options);

/// For the commands that need real results.
void refuse_simulated(const std::string& devices);

/// See `set_credentials_aside`.
TrainOptions with_credentials_aside(TrainOptions options);

/// Of a file, or of each part of a list of shards. An address stays as it is.
std::string absolute_name(const std::string& name);

TrainOptions with_absolute_paths(const App& app, TrainOptions options);

/// What --monitor and --patience come to in this run. Throws `InputError`, with the metrics that
/// the run has, if they ask for another. Until `training` is known, any `val_` may be one.
Monitor monitor_for(const Run::State& run, const Training* training = nullptr);

}  // namespace millrace::detail
