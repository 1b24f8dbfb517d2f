#pragma once

// A command takes the secrets out of its addresses at once, so that no message or file can get
// them.

#include <string>

namespace millrace::detail {

/// Returns `data_without_credentials`. In this process that then stands for `data`.
std::string set_credentials_aside(const std::string& data);

/// The latest text that `data` was made from; else itself.
std::string with_credentials(const std::string& data);

}  // namespace millrace::detail
