#pragma once

#include <millrace/training/detail/app.hpp>

namespace millrace::detail {

// The `regression` app's data, as `App` asks for it.

Data load_table(const TrainOptions& options, const Json& saved);
Data placeholder_table();
Data load_table_part(const UseOptions& options, const Json& model, const std::string& source);
DatasetPtr load_table_inputs(const UseOptions& options, const Json& model,
                             const std::filesystem::path& file);

}  // namespace millrace::detail
