// What a resumed run may change, and what it must keep.
#pragma once

#include <string>
#include <vector>

#include <millrace/training/detail/assembly.hpp>

namespace millrace::detail {

/// Throws an `InputError` that names the difference, if `run` is not the one that was saved.
/// `faults` is as for `check_same_data`.
void check_same_run(const Run::State& run, const std::vector<std::string>& faults);

/// Why the run would train no step, and what would make it go on; empty if it would.
std::string why_no_step_is_left(const Run::State& run);

/// Whether the best epoch lies too far back for the run to go on.
bool is_out_of_patience(const RunState& state, const TrainOptions& options);

/// Throws an `InputError` if the run would pass over another --init, or over --resume with other
/// options.
void refuse_ignored_start(const Run::State& run);

/// For a start that trains no step: throws an `InputError` if it has options that would have given
/// other results than the saved ones.
void refuse_idle_options(const Run::State& run, const std::string& why_it_stays);

/// The lines of config.toml that differ from the saved run's, in one line.
std::string changed_options(const Run::State& run);

/// The same --batch-per-device on another number of devices keeps the run's batch size. This notes
/// in `start` what a later start needs to tell that. Unlike the others, it is for any start.
void keep_batch_size(TrainOptions& options, Start& start);

/// Throws an `InputError` that says what differs and how to go on, unless the data is what the
/// resumed run was trained on. Image files may be gone, and count as bad samples; those that one of
/// `faults` names may be gone or mended whatever the limit on bad samples is.
void check_same_data(const Run::State& run, const std::vector<std::string>& faults);

/// How to start a new run from `saved`.
std::string way_to_start_anew(const SavedModel& saved);

/// If the validation set or its crops are not those of the resumed checkpoint, scores best.h5 on
/// them, and stores that score in the resumed state and, with `about`, in best.h5. All ranks call
/// it.
void score_best_again(Run::State& run, const About& about);

}  // namespace millrace::detail
