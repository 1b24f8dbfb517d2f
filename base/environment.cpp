#include <cstdlib>

#include <unistd.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/environment.hpp>

namespace millrace {

// NOLINTBEGIN(concurrency-mt-unsafe): nothing here sets a variable.
std::string environment(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? fallback : value;
}

bool is_in_environment(const char* name) {
  return std::getenv(name) != nullptr;
}
// NOLINTEND(concurrency-mt-unsafe)

bool is_switched_on(const char* variable, bool by_default) {
  const std::string value = environment(variable);
  return value.empty() ? by_default : !detail::is_one_of(value, {"0", "false", "no", "off"});
}

std::string host_name() {
  std::string name(256, '\0');
  gethostname(name.data(), name.size() - 1);
  name.resize(name.find('\0'));
  return name;
}

std::filesystem::path find_cache_folder() {
  using std::filesystem::path;
  if (path own = environment("MILLRACE_CACHE"); !own.empty()) return own;
  // The XDG specification says to ignore a relative path.
  if (const path xdg = environment("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "millrace";
  const path home = environment("HOME");
  return home.empty() ? home : home / ".cache" / "millrace";
}

}  // namespace millrace
