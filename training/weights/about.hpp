#pragma once

#include <string>

#include <millrace/training/app.hpp>
#include <millrace/training/detail/description_json.hpp>
#include <millrace/training/eval/trained_samples.hpp>
#include <millrace/training/options/values.hpp>

namespace millrace::detail {

/// What an app's checkpoint says of itself, in the note "about".
struct About {
  std::string app;
  std::string recipe;
  std::string data;
  std::string fingerprint;
  std::uint64_t seed = 0;
  double val_split = 0;
  Json model;
  bool skips_bad_samples = false;
  ReadingRules reading = ReadingRules::version_2;
  /// The options that say how `data` is read, by their keys in config.toml.
  Json reading_options = Json::object();
  /// Those in the structs of `TrainOptions::own`, apart from paths and those of one rank.
  Config own_options;
  /// Whether an extension changed the model, or how it sees its input.
  bool needs_plugin = false;
  TrainedSamples trained;
  /// The `spot_check` of the run's validation set and test set.
  std::string val_check, test_check;
  /// Of all that the validation scores depend on but the weights; empty if that is not known.
  std::string val_fingerprint;
  /// Of the training set; see `BlockTotals::layout`.
  std::uint64_t block_layout = 0;
  /// The size of the training data, in words.
  std::string size;
  /// See datasets/folders/manifest.hpp. It names the user's files, so an export leaves it out.
  std::string manifest;

  /// What every result of this model must say; usually empty.
  std::string warning() const;

  /// Keeps the options that the next two need.
  void keep_options(const App& app, TrainOptions options);
  /// Fills in the options of reading that are not given.
  void read_as_the_run_did(const App& app, TrainOptions& options) const;
  /// Sets the recipe's name, and the own options that are not given.
  void restore_options(const App& app, TrainOptions& options) const;

  std::string to_note() const;
  static About from_note(const std::string& note);
};

}  // namespace millrace::detail
