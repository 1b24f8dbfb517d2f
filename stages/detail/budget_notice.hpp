#pragma once

#include <cstdint>
#include <string>

#include <millrace/pipeline/detail/memory_quota.hpp>

namespace millrace::detail {

/// Tells the user if the sample under way has taken the run past its memory budget. `name` may be
/// empty.
void warn_if_over_budget(MemoryQuota& quota, std::int64_t id, const std::string& name);

}  // namespace millrace::detail
