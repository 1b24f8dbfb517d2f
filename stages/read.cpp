#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/datasets/blocks.hpp>
#include <millrace/datasets/memory_claim.hpp>
#include <millrace/pipeline/detail/chunk_parts.hpp>
#include <millrace/stages/detail/budget_notice.hpp>
#include <millrace/stages/read.hpp>

namespace millrace {

StageOptions Reader::options() const {
  StageOptions options = parallel_io;
  if (datasets.empty() || !datasets[0] || cached_store_of(*datasets[0]) == nullptr) return options;
  const BlockTotals totals = block_totals(*datasets[0]);
  options.store = [totals, owner = datasets[0], before = totals.store->traffic()] {
    const StoreTraffic now = totals.store->traffic();
    StoreReport report{
        .bytes_per_sample = static_cast<double>(totals.bytes) / static_cast<double>(totals.samples),
        .is_remote = totals.store->is_remote(),
        .bytes = totals.bytes,
        .fits_cache = !totals.exceeds_cache(),
        .waiting_seconds = now.waiting_seconds - before.waiting_seconds};
    if (now.bytes > before.bytes && now.fetching_seconds > before.fetching_seconds) {
      report.bytes_per_second = static_cast<double>(now.bytes - before.bytes) /
                                (now.fetching_seconds - before.fetching_seconds);
    }
    return report;
  };
  return options;
}

Samples<Record> Reader::operator()(Samples<std::int64_t> indices) const {
  detail::MemoryQuota unlimited;
  return work_within(indices, unlimited).value();
}

std::optional<Samples<Record>> Reader::work_within(Samples<std::int64_t>& indices,
                                                   detail::MemoryQuota& quota) const {
  const int which = indices.header.share.ticket.dataset;
  const detail::ClaimHandler claims([&](std::int64_t bytes) { quota.claim(bytes); });
  return detail::map_within<Record>(indices, quota, [&](std::size_t place) {
    const std::int64_t index = indices.samples[place];
    if (which < 0 || which >= std::ssize(datasets) || !datasets[which] ||
        index >= datasets[which]->size()) {
      throw Error("data set " + std::to_string(which) +
                  " is missing, or smaller than the sampler was told");
    }
    if (auto kept = cache.find(which, index)) return std::move(*kept);
    try {
      Record record = datasets[which]->get(index);
      detail::warn_if_over_budget(quota, index, record.name);
      return record;
    } catch (const InputError& error) {
      return bad_samples.replace(which, index, error);
    }
  });
}

}  // namespace millrace
