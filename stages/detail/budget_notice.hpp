#pragma once

#include <cstdint>
#include <string>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/pipeline/detail/memory_quota.hpp>

namespace millrace::detail {

/// Tells the user if the sample under way has taken the run past its memory budget. `name` may be
/// empty.
inline void warn_if_over_budget(MemoryQuota& quota, std::int64_t id, const std::string& name) {
  const auto excess = quota.excess();
  if (!excess) return;
  notice(fmt::format(
      "The memory budget of {} is too small for {}: with it, queues and buffers take about {}. "
      "Raise --memory-budget, or shrink large images with `millrace pack`.",
      as_size(excess->budget), name.empty() ? "sample " + std::to_string(id) : name,
      as_size(excess->total)));
}

}  // namespace millrace::detail
