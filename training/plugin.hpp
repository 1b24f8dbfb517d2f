#pragma once

#include <filesystem>

#include <millrace/training/extension.hpp>
#include <millrace/training/options.hpp>

/// The version of these headers. A plug-in loads only into a program of the same, so the
/// number after the + goes up when a public type changes its layout.
#define MILLRACE_PLUGIN_VERSION "0.1.0+3"

/// Begins a plug-in's one function, which fills in the `Extension` that it names:
///
///     MILLRACE_PLUGIN(app) { app.training = ...; }
#define MILLRACE_PLUGIN(extension)                                           \
  extern "C" [[gnu::visibility("default")]] const char* millrace_version() { \
    return "Millrace plug-in for version " MILLRACE_PLUGIN_VERSION;          \
  }                                                                          \
  extern "C" [[gnu::visibility("default")]] void millrace_plugin(::millrace::Extension& extension)

namespace millrace {

/// Loads a plug-in for the rest of the process; later calls give the same result. Throws
/// `InputError` for any other file, and for a plug-in of another version, before its code runs.
Extension load_plugin(const std::filesystem::path& file);

}  // namespace millrace
