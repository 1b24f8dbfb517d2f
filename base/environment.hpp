#pragma once

#include <filesystem>
#include <string>

namespace millrace {

/// The value of an environment variable; `fallback` if it is empty or not set.
std::string environment(const char* name, const std::string& fallback = "");

/// Whether the variable is set, even to nothing.
bool is_in_environment(const char* name);

/// A switch is off if it is 0, false, no or off, in any case, and else on. One that is empty or not
/// set is as `by_default` says.
bool is_switched_on(const char* variable, bool by_default = false);

std::string host_name();

/// MILLRACE_CACHE, else $XDG_CACHE_HOME/millrace, else ~/.cache/millrace; empty if HOME is not set
/// either. It need not exist.
std::filesystem::path find_cache_folder();

}  // namespace millrace
