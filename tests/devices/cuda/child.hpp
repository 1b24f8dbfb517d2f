#pragma once

#include <functional>
#include <string>

namespace millrace::testing {

/// Runs `body` in a forked process, which must end badly and say `expected` on standard error.
/// Threads do not survive a fork, so the calling program must never start the mocks itself.
void check_breach(const std::string& expected, const std::function<void()>& body);

/// The same for a body that must return without a word.
void check_no_breach(const std::function<void()>& body);

}  // namespace millrace::testing
