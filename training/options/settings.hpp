#pragma once

// From options, as users spell them, to the library's own structs.

#include <optional>
#include <string>

#include <millrace/devices/device.hpp>
#include <millrace/models/training.hpp>
#include <millrace/stages/checkpoint.hpp>
#include <millrace/training/app.hpp>

namespace millrace::detail {

std::optional<SimulatedCard> simulated_card(const TrainOptions& options);
/// `ranks` is null for one process.
Devices open_devices_for(const TrainOptions& options, const std::shared_ptr<Ranks>& ranks = {});

/// Fills in what depends on the devices, on other options, or on the weights that the run starts
/// from.
TrainOptions resolved(const App& app, TrainOptions options, const Devices& devices,
                      const ModelDescription& saved);

/// As `App::eval_batch_size`, with its default.
std::int64_t eval_batch_size(const App& app, const Devices& devices, std::int64_t micro_batch);

/// The policy that the options ask for, in data of this many samples.
BadSamples bad_samples_for(const ImageSourceOptions& options, std::int64_t samples);
std::int64_t most_bad_samples(const ImageSourceOptions& options, std::int64_t samples);

/// Without the notes and the bad samples.
CheckpointOptions checkpoints_for(const TrainOptions& options);
DType real_type(const std::string& precision);

/// For resolved options. The app adds the model and the loss.
/// Of --ema; none without it.
std::optional<Ema> ema_for(const TrainOptions& options);
Training training_for(const TrainOptions& options);
/// No `devices` count as one.
SamplerOptions sampling_for(const TrainOptions& options, const Devices& devices);

}  // namespace millrace::detail
