#pragma once

#include "mocks/machine.hpp"
#include "mocks/product.hpp"

namespace millrace::mocks {

/// A breach if the descriptors contradict one another or cuBLASLt's documented rules.
void check(const Call& call, const Problem& problem);

/// Whether the heuristic, as it is set, has an algorithm for a valid problem.
bool has_algorithm(const Problem& problem);

}  // namespace millrace::mocks
