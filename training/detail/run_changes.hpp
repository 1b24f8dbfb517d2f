#pragma once

// What a resumed run may change, and what it must keep.

#include <string>

#include <millrace/stages/run_state.hpp>
#include <millrace/training/detail/resume.hpp>
#include <millrace/training/detail/run_data.hpp>

namespace millrace::detail {

/// Throws an `InputError` that names the difference, if `run` is not the one that was saved.
/// `faults` is as for `check_same_data`.
void check_same_run(const SavedModel& saved, const RunData& run,
                    const std::vector<std::string>& faults);

/// Why a start from `saved` would train no step, and what would make it go on; empty if it would.
std::string why_no_step_is_left(const SavedModel& saved, const RunData& run);

/// Whether the best epoch lies too far back for the run to go on.
bool is_out_of_patience(const RunState& state, const TrainOptions& options);

/// For a start that resumes: throws an `InputError` if it would pass over another --init, or over
/// --resume with other options.
void refuse_ignored_start(const Start& start, const TrainOptions& options);

/// For a start that trains no step: throws an `InputError` if it has options that would have given
/// other results than the saved ones.
void refuse_idle_options(const SavedModel& saved, const TrainOptions& options,
                         const std::string& why_it_stays);

/// The lines of config.toml that differ from the saved run's, in one line.
std::string changed_options(const SavedModel& saved, const TrainOptions& options);

/// As the saved run's config.toml has it; empty if that lacks the key.
std::string saved_option(const SavedModel& saved, const std::string& key);

/// The same --batch-per-device on another number of devices keeps the run's batch size. This notes
/// in `start` what a later start needs to tell that.
void keep_batch_size(TrainOptions& options, Start& start);

/// As `open_devices_for`. If the run's own devices are gone, the error says how to go on.
Devices open_devices_to_train(const TrainOptions& options, const std::shared_ptr<Ranks>& ranks);

}  // namespace millrace::detail
