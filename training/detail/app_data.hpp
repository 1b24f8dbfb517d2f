// An app's `DataSource`, as the commands call it.
#pragma once

#include <cstdint>
#include <string>

#include <millrace/training/app.hpp>
#include <millrace/training/detail/description_json.hpp>

namespace millrace::detail {

/// `DataSource::open`, with its defaults filled in and the extensions' data sets.
Data open_data(const App& app, const TrainOptions& options, const ModelDescription& saved);
Data open_part(const App& app, const TrainOptions& options, const Json& model,
               const std::string& source, Part part);
DatasetPtr open_inputs(const App& app, const TrainOptions& options, const Json& model,
                       const std::string& file);

/// A separate validation set, for a model: all of `path`, or its validation or test part.
/// It is the `val` of the result.
Data open_val_data(const App& app, TrainOptions options, const Json& model,
                   const std::string& path);

/// How many of `samples` --val-split holds out.
std::int64_t validation_count(std::int64_t samples, double val_split);

/// Holds `val_split` of the samples out, as a run with these rules does. With 0, `held_out` is
/// null.
DatasetSplit split_for_validation(const App& app, const DatasetPtr& samples, double val_split,
                                  std::uint64_t seed, ReadingRules rules);

}  // namespace millrace::detail
