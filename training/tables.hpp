// For an app that trains on a table.
#pragma once

#include <cstdint>
#include <optional>

#include <millrace/datasets/table_encoding.hpp>
#include <millrace/stages/decode.hpp>
#include <millrace/training/app.hpp>

namespace millrace {

/// --target, --ignore, --header, --decimal and --encoding.
Options table_options(TrainOptions& options);

/// A CSV or Parquet table with a number to predict, or without --data some rows that the program
/// makes. Its columns are encoded as docs/reference/tables.md says.
DataSource table_source();

/// How a model of that source encodes its columns. Nothing for one that takes the numbers as they
/// are: one of the built-in rows, or of `ReadingRules::version_1`.
std::optional<TableEncoding> table_encoding(const ModelDescription& model);

/// The numbers in one sample, and the `decode` stage that gives them.
std::int64_t input_width(const ModelDescription& model);
DecodeRow row_decoder(const ModelDescription& model);

/// For `App::fit_to_data`: chooses those of the batch size, the learning rate, the momentum and the
/// epochs that are left to the recipe, so that a linear model converges to least squares.
void fit_least_squares(TrainOptions& options, const Data& data);

}  // namespace millrace
