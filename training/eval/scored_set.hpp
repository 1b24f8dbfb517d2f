#pragma once

#include <string>

#include <millrace/training/weights/about.hpp>

namespace millrace::detail {

/// What `eval` scores.
struct ScoredSet {
  DatasetPtr samples;
  /// As `Results::split`.
  std::string split;
  /// Files that have been deleted since the run drew its split, and may be among the samples.
  std::vector<std::string> gone;
};

/// The set that --data and --split name. `about` is as it was saved, and `model` has the options of
/// `eval` in it. Throws `InputError` rather than give training samples for "val" or "test".
ScoredSet load_scored_set(const App& app, const TrainOptions& options, const std::string& split,
                          const About& about, const Json& model);

}  // namespace millrace::detail
