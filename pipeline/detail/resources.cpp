#include <algorithm>

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <millrace/base/detail/control_group.hpp>
#include <millrace/pipeline/detail/resources.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/pipeline/threads.hpp>

namespace millrace {

std::int64_t default_memory_budget() {
  std::int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  memory = std::min(memory, detail::container_memory_limit());
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    memory = static_cast<std::int64_t>(std::min<rlim_t>(memory, limit.rlim_cur));
  }
  return memory / 4;
}

namespace detail {
namespace {

std::int64_t host_buffer_bytes(const Plan& plan, int Buffers::* depth) {
  std::int64_t bytes = 0;
  for (const StagePlan& stage : plan.stages) {
    const Buffers* buffers = stage.body->buffers();
    if (buffers != nullptr && buffers->is_on_host) bytes += buffers->bytes * buffers->*depth;
  }
  return bytes;
}

void check_concurrency(const Plan& plan, const std::string& name, int concurrency, int threads) {
  const int index = find_stage(plan, name);
  if (index == Port::none || plan.stages[index].options.concurrency == 1) {
    const std::string names = listed_stages(plan, true);
    throw GraphError(fmt::format(
        "{}; {}",
        index == Port::none ? "there is no stage '" + name + "'" : "stage '" + name + "' is serial",
        names.empty() ? "the graph has no parallel stage" : "the parallel stages are " + names));
  }
  const StagePlan& stage = plan.stages[index];
  const bool needs_threads = !stage.is_async && !stage.options.waits;
  const int most = needs_threads ? threads : std::max(most_concurrency_by_hand, threads);
  if (concurrency < 1 || concurrency > most) {
    throw GraphError(fmt::format("stage '{}' can work on 1 to {} items at once{}, not on {}", name,
                                 most, needs_threads ? ", one for each thread of the run" : "",
                                 concurrency));
  }
}

}  // namespace

RunOptions checked_options(const Plan& plan, RunOptions options) {
  if (options.threads < 0) throw GraphError("a run cannot have a negative number of threads");
  if (options.threads == 0) options.threads = default_threads();
  for (const auto& [name, concurrency] : options.concurrency) {
    check_concurrency(plan, name, concurrency, options.threads);
  }
  if (options.memory_budget < 0) throw GraphError("a memory budget cannot be negative");
  const std::int64_t least = host_buffer_bytes(plan, &Buffers::least);
  if (options.memory_budget == 0) options.memory_budget = std::max(default_memory_budget(), least);
  if (options.memory_budget < least) {
    const bool is_small = least < 1 << 20;
    throw GraphError(fmt::format("the memory budget is below the {}{} that the buffers need",
                                 ((least - 1) >> (is_small ? 10 : 20)) + 1, is_small ? 'K' : 'M'));
  }
  return options;
}

void fit_buffers(const Plan& plan, const RunOptions& options) {
  // Half of what is to spare stays for the items.
  std::int64_t spare = (options.memory_budget - host_buffer_bytes(plan, &Buffers::least)) / 2;
  for (const StagePlan& stage : plan.stages) {
    Buffers* buffers = stage.body->buffers();
    if (buffers == nullptr) continue;
    if (!options.tunes) buffers->most = buffers->depth;
    if (!buffers->is_on_host || buffers->bytes == 0) continue;
    const auto more =
        std::min<std::int64_t>(buffers->most - buffers->least, spare / buffers->bytes);
    spare -= more * buffers->bytes;
    buffers->most = buffers->least + static_cast<int>(more);
    buffers->depth = std::min(buffers->depth, buffers->most);
  }
}

std::int64_t item_budget(const Plan& plan, const RunOptions& options) {
  return options.memory_budget - host_buffer_bytes(plan, &Buffers::most);
}

int initial_concurrency(const StagePlan& stage, const RunOptions& options) {
  if (const auto by_hand = options.concurrency.find(stage.name);
      by_hand != options.concurrency.end()) {
    return by_hand->second;
  }
  const int concurrency = stage.options.concurrency;
  if (concurrency == all_threads) return options.threads;
  return stage.is_async || stage.options.waits ? concurrency
                                               : std::min(concurrency, options.threads);
}

}  // namespace detail
}  // namespace millrace
