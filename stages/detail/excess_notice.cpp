#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/stages/detail/excess_notice.hpp>

namespace millrace::detail {

void tell_of_excess(Allowance& allowance, std::int64_t id, const std::string& name) {
  const auto excess = allowance.excess();
  if (!excess) return;
  notice(fmt::format(
      "The memory budget of {} is too small for {}: with it, queues and buffers take about {}. "
      "Raise --memory-budget, or shrink large images with `millrace pack`.",
      as_size(excess->budget), name.empty() ? "sample " + std::to_string(id) : name,
      as_size(excess->total)));
}

}  // namespace millrace::detail
