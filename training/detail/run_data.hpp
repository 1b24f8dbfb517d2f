#pragma once

#include <optional>
#include <string>

#include <millrace/training/inspect.hpp>
#include <millrace/training/weights/about.hpp>

namespace millrace::detail {

/// An app's data, and the parts that a run makes of it.
struct RunData : Data {
  RunData() = default;
  /// It fits the run's options to the data, and resolves them. `saved` is as for
  /// `DataSource::open`.
  RunData(Run::State& run, const ModelDescription& saved);

  /// What the run trains on, and validates on.
  DatasetSplit parts;
  /// Scored once at the end. It is null if it has had a say in the result, and so is no test set.
  DatasetPtr unseen;
  /// Of `parts.kept`. An extension's data set may have a state, and is read only where the time-out
  /// watches it, so it has none.
  std::optional<TrainedSamples> trained;

  /// Of the data's training and validation sets.
  std::int64_t samples() const { return train->size() + (val ? val->size() : 0); }
  DataDescription description(const TrainOptions& options) const;
  std::string size_in_words() const;
  /// As `About::val_fingerprint`.
  std::string val_fingerprint() const;

 private:
  void choose_held_out_sets(const Run::State& run);
};

/// For the run's checkpoints.
About about_of(const Run::State& run);

}  // namespace millrace::detail
