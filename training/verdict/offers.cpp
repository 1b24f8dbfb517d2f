#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <string>
#include <tuple>

#include <fmt/format.h>

#include <millrace/pipeline/detail/resources.hpp>
#include <millrace/training/verdict/offers.hpp>
#include <millrace/training/verdict/store_verdict.hpp>

namespace millrace::detail {
namespace {

void offer_cores(const GraphReport& report, Offers& offers) {
  const CoreReport& cores = report.cores;
  if (report.verdict.shortage == CoreShortage::contended) {
    offers.push_back(
        {{"Stop the other work, or give the run cores of its own"}, {.cores = cores.usable}});
  }
  const bool is_host = !report.devices.empty() && report.devices[0].is_host;
  const double wanted = std::ceil(CostModel(report).cores_in_all());
  const bool lacks_cores = cores.used > 0.7 * std::min<double>(report.threads, cores.available);
  if (wanted <= cores.usable || !lacks_cores ||
      (is_host && report.verdict.limit == Limit::compute &&
       report.verdict.shortage != CoreShortage::throttled))
    return;
  const bool is_throttled = report.verdict.shortage == CoreShortage::throttled;
  const int count = is_throttled && is_host
                        ? std::max(report.threads, static_cast<int>(cores.usable) + 1)
                        : static_cast<int>(wanted);
  offers.push_back(
      {{is_throttled ? fmt::format("Raise the container's CPU limit to {} core{}", count,
                                   count == 1 ? "" : "s")
                     : fmt::format("Give the run {} cores, and as many threads", count)},
       {.threads = std::max(count, report.threads), .cores = static_cast<double>(count)}});
}

/// What is left to say of a bottleneck that has no cure of its own.
void offer_removal(const GraphReport& report, const StageReport& stage, Offers& offers) {
  const std::string family(family_of(stage.name));
  const Limit limit = report.verdict.limit;
  if (limit == Limit::all_reduce) {
    offers.push_back({{"Join the devices with a link that is twice as fast"}, {.transfer = 0.5}});
  } else if (limit == Limit::copy) {
    offers.push_back({{"Send half the bytes for each sample", {}, 1, 1, true}, {.copy = 0.5}});
  } else if (limit == Limit::slower_replica) {
    const DeviceReport& slowest = report.devices[Loads(report).busiest_device()];
    offers.push_back(
        {{fmt::format("Even out the shares, and check that {} is neither shared nor throttled",
                      slowest.name)},
         {.pass = Loads(report).mean(&DeviceReport::compute) / slowest.compute}});
  } else if (limit == Limit::input && stage.waits_for_store()) {
    std::ranges::move(store_offers(stage), std::back_inserter(offers));
  } else if (limit == Limit::compute || stage.delay > 0 || !stage.cures.empty()) {
    return;
  } else if (!stage.is_async && stage.is_parallel && stage.on_core.value_or(1) < 0.5) {
    offers.push_back({{"Cut the time that " + family + " waits for a disk, a network or a lock"},
                      {.removed = family}});
  } else if (!stage.is_parallel && !stage.is_async && !stage.inputs.empty()) {
    offers.push_back({{"Make " + family + " parallel, if its items are independent"},
                      {.concurrency = {{family, report.threads}}}});
  }
}

}  // namespace

Offer offer_of(const StageReport& stage, Cure cure) {
  Change change{.speed_ups = {{std::string(family_of(stage.name)), cure.speed_up}}};
  for (const std::string& input : stage.inputs) {
    change.speed_ups.emplace(family_of(input), cure.input_speed_up);
  }
  if (stage.role == StageRole::copies) change.copy = 1 / cure.speed_up;
  if (stage.role == StageRole::computes) change.pass = 1 / cure.speed_up;
  if (stage.role == StageRole::reduces) change.transfer = 1 / cure.speed_up;
  return {std::move(cure), std::move(change)};
}

Offers general_offers(const GraphReport& report) {
  Offers offers;
  offer_cores(report, offers);
  for (const StageReport& stage : report.stages) {
    for (const Cure& cure : stage.cures) {
      if (stage.delay == 0 || !cure.arguments.empty()) offers.push_back(offer_of(stage, cure));
    }
    if (stage.name == report.verdict.bottleneck) offer_removal(report, stage, offers);
  }
  return offers;
}

Offers thread_offers(const GraphReport& report, int cores) {
  Offers offers;
  const int threads = std::max(report.threads, cores);
  Offer more{{fmt::format("Use {} threads", threads), {"--threads", std::to_string(threads)}},
             {.threads = threads}};
  for (const StageReport& stage : report.stages) {
    if (!stage.is_parallel || stage.is_async || stage.waits_for_store()) continue;
    const auto widen = [&](Offer& offer, int concurrency) {
      offer.cure.arguments.insert(offer.cure.arguments.end(),
                                  {"--concurrency", fmt::format("{}={}", stage.name, concurrency)});
      offer.change.concurrency[stage.name] = concurrency;
    };
    if (stage.is_fixed && stage.concurrency < threads) widen(more, threads);
    const bool sleeps = stage.may_wait && stage.on_core.value_or(1) < 0.5;
    const int wider = sleeps ? std::min(std::max(4 * stage.concurrency, report.threads + 1),
                                        most_concurrency_by_hand)
                             : report.threads;
    if (wider <= stage.concurrency) continue;
    widen(offers.emplace_back(
              Cure{fmt::format("Let {} work on {} items at once", stage.name, wider)}),
          wider);
  }
  if (threads > report.threads) offers.push_back(std::move(more));
  return offers;
}

bool is_notable(const GraphReport& report, std::optional<double> rate, double gain) {
  return rate > report.rate * (1 + gain);
}

std::vector<Cure> ranked(const GraphReport& report, const Offers& offers, double gain) {
  const CostModel model(report);
  std::vector<Cure> cures;
  for (const Offer& offer : offers) {
    const std::optional<double> rate = model.rate_after(offer.change);
    const bool is_listed = std::ranges::count(cures, offer.cure.text, &Cure::text) > 0;
    if (is_listed || !is_notable(report, rate, offer.cure.changes_results ? 1.5 * gain : gain))
      continue;
    cures.emplace_back(offer.cure).predicted_rate = rate;
  }
  sort_best_first(cures);
  return cures;
}

void sort_best_first(std::vector<Cure>& cures) {
  std::ranges::stable_sort(cures, std::greater(), [](const Cure& cure) {
    return std::tuple(cure.measured_rate.value_or(cure.predicted_rate.value_or(0)),
                      !cure.changes_results, !cure.arguments.empty());
  });
}

}  // namespace millrace::detail
