#pragma once

// How a run finds what it starts from, and readies its folder for that.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <millrace/stages/detail/run_files.hpp>
#include <millrace/training/weights/saved_model.hpp>

namespace millrace::detail {

struct Start {
  /// The weights of --init, or the checkpoint to go on from.
  std::optional<SavedModel> saved;
  bool resumes = false;
  /// What --resume named when this run began, if anything.
  std::string origin;
  /// The checkpoints that were passed over.
  std::vector<std::filesystem::path> damaged;
  /// For this run's checkpoints.
  std::map<std::string, std::string> notes;
  /// Whether --resume names that origin again, and the run has a later checkpoint of its own.
  bool is_past_origin = false;
};

/// Whether `now` names what `before` did for the run of `saved`, which is now in `folder`. The two
/// may have moved together.
bool is_the_same_path(const std::filesystem::path& now, const std::filesystem::path& before,
                      const SavedModel& saved, const RunFolder& folder);

/// Writes nothing. Throws `InputError` if the folder has files that a run would write over, or a
/// run that cannot go on. A folder that is yet to be made has an empty path. Only a damaged
/// checkpoint is passed over, never one that cannot be read.
Start find_start(const App& app, const TrainOptions& options, const RunFolder& folder);

/// Sets aside whatever the run would write over or contradict. best.h5 then agrees with the resumed
/// state, which forgets its best if that is gone or was by another metric than `monitored`.
void ready_folder(const RunFolder& folder, Start& start, const std::string& monitored);

/// The config.toml of the run that --out and --resume would resume; empty if there is none.
Config stored_config(const std::string& out, const std::string& resume);

}  // namespace millrace::detail
