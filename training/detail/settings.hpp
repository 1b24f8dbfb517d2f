#pragma once

// From options, as users spell them, to the library's own structs.

#include <string>

#include <millrace/datasets/sampler.hpp>
#include <millrace/devices/device.hpp>
#include <millrace/models/training.hpp>
#include <millrace/pipeline/run_options.hpp>
#include <millrace/stages/checkpoint.hpp>
#include <millrace/training/detail/app.hpp>
#include <millrace/training/options.hpp>

namespace millrace::detail {

/// `ranks` is null for one process.
Devices open_devices_for(const TrainOptions& options, const std::shared_ptr<Ranks>& ranks = {});
Devices open_devices_for(const UseOptions& options, const std::shared_ptr<Ranks>& ranks = {});

TrainOptions with_absolute_paths(TrainOptions options);
/// Fills in what depends on the devices, on other options, or on the `Data::model` of the weights
/// that the run starts from, which may be null.
TrainOptions resolved(TrainOptions options, const Devices& devices, const Json& saved);

/// Without the notes and the bad samples.
CheckpointOptions checkpoints_for(const TrainOptions& options);
DType real_type(const std::string& precision);

/// For resolved options. The app adds the model and the loss.
Training training_for(const TrainOptions& options);
RunOptions run_options_for(const TrainOptions& options);
/// No `devices` count as one.
SamplerOptions sampling_for(const TrainOptions& options, const Devices& devices);

}  // namespace millrace::detail
