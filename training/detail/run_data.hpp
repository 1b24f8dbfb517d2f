#pragma once

#include <millrace/training/detail/app.hpp>
#include <millrace/training/detail/team.hpp>
#include <millrace/training/detail/trained_samples.hpp>
#include <millrace/training/inspect.hpp>

namespace millrace::detail {

/// A run's data, the parts that the run makes of it, and the options that fit it.
struct RunData {
  RunData() = default;
  /// `saved` is as for `App::load`.
  RunData(const Team& team, TrainOptions given, const Devices& devices, const Json& saved);

  /// Resolved.
  TrainOptions options;
  Data data;
  /// What the run trains on, and validates on.
  DatasetSplit parts;
  /// Scored once at the end. It may be `parts.held_out`, if the data has no other set.
  DatasetPtr test;
  /// Of `parts.kept`. An extension's data set may have a state, and is read only where the time-out
  /// watches it, so it has none.
  std::optional<TrainedSamples> trained;
  /// With `trained`: the `spot_check` of the validation set, and of a test set that is one.
  std::string val_check, test_check;

  /// Whether `test` has had a say in the result, and so is no test set.
  bool tests_on_validation() const { return test == parts.held_out && options.monitor != "none"; }
  /// Of the data's training and validation sets.
  std::int64_t samples() const { return data.train->size() + (data.val ? data.val->size() : 0); }
  /// For resolved options: those of `sampling_for`, with --balance.
  SamplerOptions sampling(const Devices& devices) const;
  DataDescription description() const;
  std::string size_in_words() const;
  /// As `About::val_fingerprint`.
  std::string val_fingerprint() const;
  /// For the run's checkpoints. `before` is that of the resumed one, or null.
  About about(const About* before) const;

 private:
  void choose_held_out_sets(const App& app, const Team& team);
};

/// Holds `val_split` of the samples out, as a run with these rules does. With 0, `held_out` is
/// null.
DatasetSplit split_for_validation(const App& app, const DatasetPtr& samples, double val_split,
                                  std::uint64_t seed, ReadingRules rules);

/// A separate validation set, for a model: all of `path`, or its validation or test part.
/// It is the `val` of the result.
Data load_val_data(const App& app, UseOptions options, const Json& model, const std::string& path);

}  // namespace millrace::detail
