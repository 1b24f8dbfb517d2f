#pragma once

#include <string>

#include <millrace/training/options/values.hpp>

namespace millrace::detail {

/// By the keys as they are written, at the top or under [train]. Throws an `InputError` that starts
/// with `name`.
Config parse_toml(std::string text, const std::string& name);

/// As config.toml has the option with this value; empty for no words.
std::string toml_value(const Option& option, const Words& words);

/// A run's config.toml.
std::string to_toml(const std::string& app, const Options& options);

}  // namespace millrace::detail
