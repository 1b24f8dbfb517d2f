#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/size_text.hpp>
#include <millrace/training/report/figures.hpp>
#include <millrace/training/verdict/store_verdict.hpp>

namespace millrace::detail {

std::string wait_for_store_text(const GraphReport& report, const StageReport& stage) {
  const StoreReport& store = stage.store;
  std::string text =
      stage.name + (store.is_remote ? " waits for the store" : " waits for shards to be unpacked");
  if (store.bytes_per_second) {
    text += (store.is_remote ? ", which delivers " : ", at ") +
            readable_bandwidth(*store.bytes_per_second);
  }
  for (const StageReport& next : report.stages) {
    if (next.inputs != std::vector{stage.name}) continue;
    return fmt::format("{}, while {} is busy {} of the time", text, next.name,
                       percent_text(next.busy));
  }
  return text;
}

void add_bandwidth_to_feed(GraphReport& report) {
  const auto reader = std::ranges::find_if(
      report.stages, [](const StageReport& stage) { return stage.store.is_remote; });
  const std::optional<double> rate = CostModel(report).rate_when_fed();
  if (reader == report.stages.end() || !rate) return;
  const StoreReport& store = reader->store;
  const double needed = report.verdict.bandwidth_to_feed.emplace(*rate * store.bytes_per_sample);
  report.verdict.remarks.push_back(fmt::format(
      "Feeding the devices at full speed takes about {} from the store{}{}.",
      readable_bandwidth(needed), store.fits_cache ? ", until the cache holds all shards" : "",
      store.bytes_per_second
          ? "; it gave " + readable_bandwidth(*store.bytes_per_second) + " while it was asked"
          : ""));
}

Offers store_offers(const StageReport& stage) {
  const StoreReport& store = stage.store;
  const Change cured{.removed = std::string(family_of(stage.name))};
  Offers offers{{{store.is_remote ? "Read the shards from a local disk, or from a faster store"
                                  : "Keep the shards as plain tars, which need no unpacking"},
                 cured}};
  if (!store.fits_cache) {
    offers.push_back({{fmt::format("Set --shard-cache to {}, so that only the first epoch waits",
                                   as_size(store.bytes + (store.bytes / 4)))},
                      cured});
  }
  return offers;
}

}  // namespace millrace::detail
