#include <cstdlib>

#include <unistd.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/environment.hpp>

namespace millrace {

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets one.
  return value == nullptr ? "" : value;
}

bool is_switched_on(const char* variable) {
  return !detail::is_one_of(environment(variable), {"", "0", "false", "no", "off"});
}

std::string host_name() {
  std::string name(256, '\0');
  gethostname(name.data(), name.size() - 1);
  name.resize(name.find('\0'));
  return name;
}

}  // namespace millrace
