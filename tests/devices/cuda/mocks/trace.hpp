#pragma once

// A pointer does not say how much of its allocation a kernel uses, so the mocks watch. Kernels
// are compiled with -fsanitize=thread but not linked with TSan: the calls that the compiler puts
// before each load and store come to trace.cpp.

#include <functional>
#include <vector>

#include "mocks/memory.hpp"

namespace millrace::mocks {

/// Runs `kernel`, and returns the exact ranges that it read and wrote. An access to device or
/// pinned memory outside the allocations of `arguments` is a breach.
std::vector<Range> trace(const char* name, const std::vector<Range>& arguments,
                         const std::function<void()>& kernel);

}  // namespace millrace::mocks
