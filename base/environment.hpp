#pragma once

#include <string>

namespace millrace {

/// The value of an environment variable; empty if it is not set.
std::string environment(const char* name);

/// False if the variable is not set, or is empty, 0, false, no or off, in any case.
bool is_switched_on(const char* variable);

std::string host_name();

}  // namespace millrace
