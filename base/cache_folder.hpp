#pragma once

#include <cstdlib>
#include <filesystem>

namespace millrace::backend {

/// MILLRACE_CACHE, else $XDG_CACHE_HOME/millrace, else ~/.cache/millrace; empty if HOME is not set
/// either. It need not exist.
inline std::filesystem::path find_cache_folder() {
  const auto named_by = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  if (auto own = named_by("MILLRACE_CACHE"); !own.empty()) return own;
  // The XDG specification says to ignore a relative path.
  if (const auto xdg = named_by("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "millrace";
  const auto home = named_by("HOME");
  return home.empty() ? home : home / ".cache" / "millrace";
}

}  // namespace millrace::backend
