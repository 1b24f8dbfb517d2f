#include <algorithm>

#include <fmt/format.h>
#include <malloc.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/datasets/augment/pixels.hpp>
#include <millrace/training/options/quantities.hpp>
#include <millrace/training/options/tuning.hpp>

namespace millrace::detail {

RunOptions run_options_for(const TrainOptions& options) {
  RunOptions tuning{.threads = static_cast<int>(options.threads),
                    .tunes = !options.no_tune,
                    .memory_budget = bytes_of_size("--memory-budget", options.memory_budget)};
  tuning.traces = options.trace;
  tuning.timeout = read_timeout(options.timeout);
  tuning.on_hang = options.on_hang;
  if (!options.memory_budget.empty() && tuning.memory_budget == 0) {
    throw InputError("--memory-budget must be above 0; leave it out for a quarter of the memory");
  }
  for (const std::string& text : options.concurrency) {
    const std::size_t mark = text.rfind('=');
    const int lanes = parse_exactly<int>(text.substr(mark + 1)).value_or(0);
    if (mark == std::string::npos || lanes < 1) {
      throw InputError("--concurrency takes a stage and a number from 1 up, as read=32, not '" +
                       text + "'");
    }
    tuning.concurrency[text.substr(0, mark)] = lanes;
  }
  return tuning;
}

void check_data_on_device(const TrainOptions& options) {
  for (const Extension& extension : extensions_of(options)) {
    if (!options.data_on_device || (!extension.transforms && !extension.graph)) continue;
    throw InputError(
        "--data-on-device leaves no samples on the host for a plug-in's transforms or stages");
  }
}

std::string check_tuning(const Graph& graph, const TrainOptions& options, RunOptions tuning) {
  try {
    graph.check({.threads = tuning.threads, .concurrency = tuning.concurrency});
  } catch (const GraphError& error) {
    throw InputError(fmt::format("--concurrency: {}", error.what()));
  }
  try {
    tuning = graph.check(tuning);
  } catch (const GraphError& error) {
    throw InputError(
        fmt::format("{}; raise --memory-budget, or lower {}", error.what(),
                    options.prefetch ? "--prefetch" : "--batch-size or --eval-batch-size"));
  }
  const std::string threads =
      fmt::format("{} thread{}", tuning.threads, tuning.threads == 1 ? "" : "s");
  return fmt::format("The input {} within {}, and {} for queues and buffers.",
                     tuning.tunes ? "tunes itself" : "stays untuned", threads,
                     as_size(tuning.memory_budget));
}

void fit_allocator(const RunOptions& checked) {
  const std::int64_t share = checked.memory_budget / 8 / checked.threads;
  keep_scratch_up_to(std::min<std::size_t>(share, usual_scratch_kept));
#ifdef __GLIBC__
  constexpr std::int64_t usually_kept = 32 << 20;
  if (share >= usually_kept) return;
  const auto kept = static_cast<int>(std::max<std::int64_t>(share, 256 << 10));
  mallopt(M_TRIM_THRESHOLD, kept);
  mallopt(M_MMAP_THRESHOLD, std::min(kept / 2, 4 << 20));
#endif
}

}  // namespace millrace::detail
