#include <map>
#include <mutex>
#include <string_view>

#include <dlfcn.h>
#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/io/watched_file.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/plugin.hpp>

namespace millrace {
namespace {

static_assert(std::string_view(MILLRACE_PLUGIN_VERSION).starts_with(MILLRACE_VERSION));

// The file is read as data first. Loading a library of another version could run its code, or fail
// on a missing symbol with a message that hides the cause.
void check_plugin_version(const std::filesystem::path& file) {
  if (!is_regular_file(file)) throw InputError("--plugin: there is no file at " + file.string());
  constexpr std::string_view mark = "Millrace plug-in for version ";
  const detail::WatchedFile library(file);
  const std::string content = library.read(0, library.size());
  const std::string_view bytes = content;
  if (!bytes.starts_with("\177ELF")) {
    throw InputError("--plugin: " + file.string() +
                     " is not a shared library; compile it with -shared -fPIC");
  }
  const std::size_t at = bytes.find(mark);
  std::string_view version = at == std::string_view::npos ? "" : bytes.substr(at + mark.size(), 32);
  version = version.substr(0, version.find('\0'));
  if (version.empty()) {
    throw InputError("--plugin: " + file.string() +
                     " has no MILLRACE_PLUGIN; see docs/reference/extending.md");
  }
  if (version != MILLRACE_PLUGIN_VERSION) {
    throw InputError(fmt::format(
        "--plugin: {} was built for Millrace {}, and this is {}; build it again against this one",
        file.string(), version, MILLRACE_PLUGIN_VERSION));
  }
}

Extension open_plugin(const std::filesystem::path& file) {
  check_plugin_version(file);
  // It is never closed: its stages and exceptions outlive any one run.
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "millrace_plugin");
  if (entry == nullptr) {
    throw InputError(fmt::format("--plugin: cannot load {}: {}", file.string(), dlerror()));
  }
  Extension extension;
  try {
    reinterpret_cast<void (*)(Extension&)>(entry)(extension);
  } catch (const std::exception& error) {
    throw InputError("--plugin: " + file.string() + " did not start: " + error.what());
  }
  return extension;
}

}  // namespace

Extension load_plugin(const std::filesystem::path& file) {
  static std::recursive_mutex mutex;  // one plug-in may load another
  static std::map<std::filesystem::path, Extension> loaded;
  const std::scoped_lock lock(mutex);
  const std::filesystem::path path = absolute(file).lexically_normal();
  if (!loaded.contains(path)) loaded.emplace(path, open_plugin(path));
  return loaded.at(path);
}

std::vector<Extension> extensions_of(const TrainOptions& options) {
  std::vector<Extension> all;
  for (const std::string& file : options.plugins) {
    if (file != detail::no_plugin) all.push_back(load_plugin(file));
  }
  all.insert(all.end(), options.extensions.begin(), options.extensions.end());
  for (Extension& one : all) {
    if (const auto configure = std::exchange(one.configure, nullptr)) configure(one, options);
  }
  return all;
}

}  // namespace millrace
