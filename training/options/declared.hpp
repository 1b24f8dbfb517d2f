// Which options a command has.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/training/app.hpp>
#include <millrace/training/options/values.hpp>
#include <millrace/training/profile.hpp>

namespace millrace::detail {

/// Resumes a run without the plug-ins that it had.
inline constexpr std::string_view no_plugin = "none";

/// Those that all apps have.
Options common_options(TrainOptions& options);
Options bad_sample_options(ImageSourceOptions& source);
Options profile_options(ProfileOptions& o);
Option from_option(std::string& from);
Option plugin_option(std::vector<std::string>& plugins);
Option threads_option(std::int64_t& threads);
Option precision_option(std::string& precision);

/// Those of the app, of the extensions in `options`, and of all apps. Throws `InputError` if two
/// have the same flag, or if one's variable is not in `options`.
Options options_of(const App& app, TrainOptions& options);
void refuse_same_flags(const Options& options, std::set<std::string> taken = {});

/// Those that `apps` declare, and that are not among `own`.
Options foreign_options(const Options& own, const std::vector<App>& apps, TrainOptions& options);

/// Whether its variable is in a struct of `TrainOptions::own`.
bool is_own(const Option& option, const TrainOptions& options);

/// Gives the options that are not in `given` the values of another recipe.
void change_recipe(const App& app, TrainOptions& options, const std::string& name);

/// The run's config.toml.
std::string config_text(const App& app, TrainOptions options);

}  // namespace millrace::detail
