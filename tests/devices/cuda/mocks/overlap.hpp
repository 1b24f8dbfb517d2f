#pragma once

#include <vector>

#include "mocks/memory.hpp"

namespace millrace::mocks {

/// A breach if a range that one call writes shares a byte with another of its ranges.
void require_apart(const Call& call, std::vector<Range> ranges);

}  // namespace millrace::mocks
