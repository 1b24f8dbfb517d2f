#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/version.h>

#include <millrace/devices/backend/warm_up.hpp>
#include <millrace/devices/cpu/workers.hpp>
#include <millrace/devices/device.hpp>

namespace millrace {

int usable_cores() {
  return tbb::info::default_concurrency();
}

namespace cpu {
namespace {

/// TBB prints a warning for an arena that is larger than its pool.
int within_pool(int threads) {
  const auto pool = tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
  return std::min(threads, static_cast<int>(pool));
}

}  // namespace

struct Workers::Arena : tbb::task_arena {
  using task_arena::task_arena;
};

Workers::Workers(int threads)
    : threads_(within_pool(threads)), arena_(std::make_unique<Arena>(threads_)) {}

Workers::~Workers() = default;

void Workers::run(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  if (backend::WarmUp::is_on()) return;
  if (threads_ == 1 || count == 1) {
    for (std::int64_t i = 0; i < count; ++i) body(i);
  } else {
    arena_->execute([&] { tbb::parallel_for(std::int64_t{0}, count, body); });
  }
}

const char* workers_version() {
  return TBB_runtime_version();
}

}  // namespace cpu
}  // namespace millrace
