// Which of an option's sources wins.
#pragma once

#include <string>
#include <vector>

#include <millrace/training/app.hpp>
#include <millrace/training/options/values.hpp>

namespace millrace::cli {

/// By the keys as they are written. Throws `InputError`.
detail::Config read_config_file(const std::string& file);

/// Each option comes from the first of these that has it: `typed`, the config file, the run that is
/// resumed, the recipe. It also reads those that only `others` declare, for the caller to refuse.
TrainOptions layered_options(const App& app, const std::vector<App>& others,
                             const std::vector<std::string>& plugins, detail::Config typed,
                             const detail::Config& in_file, const std::string& file);

}  // namespace millrace::cli
