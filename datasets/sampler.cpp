#include <algorithm>
#include <utility>

#include <millrace/datasets/blocks.hpp>
#include <millrace/datasets/sampler.hpp>
#include <millrace/devices/random.hpp>
#include <millrace/devices/ranks.hpp>

namespace millrace {
namespace {

std::int64_t evaluated_at(std::int64_t place, const RunSchedule::Slice& slice) {
  const std::int64_t count = slice.share.ticket.samples;
  return slice.set_size == count ? place : place * slice.set_size / count;
}

/// The slice's places in an epoch that has each sample `repeats` times in a row. A step takes its
/// first copies first, then its second ones, and so on.
std::vector<std::int64_t> repeated_places(const RunSchedule::Slice& slice, std::int64_t repeats) {
  const std::int64_t count = slice.share.ticket.samples;
  std::vector<std::int64_t> places;
  for (std::int64_t offset = 0; offset < std::min(repeats, count); ++offset) {
    for (std::int64_t i = offset; i < count; i += repeats) places.push_back(slice.step_first + i);
  }
  const auto begin = places.begin() + (slice.first - slice.step_first);
  return {begin, begin + slice.share.rows};
}

}  // namespace

Sampler::Sampler(std::int64_t size, SamplerOptions options)
    : order_(size, options.seed, std::exchange(options.balanced_classes, {})),
      schedule_(size, std::move(options)) {
  const SamplerOptions& kept = schedule_.options();
  if (kept.epochs > 0 && !kept.datasets.empty() && kept.datasets[0]) {
    const DatasetPtr& training = kept.datasets[0];
    const BlockTotals totals = block_totals(*training);
    if (totals.store != nullptr)
      order_.use_window(training, totals.checked_window(kept.shuffle_window));
    const Ranks* ranks = kept.remote.ranks.get();
    groups_by_lane_ = ranks != nullptr && ranks->size_on_host() < ranks->size() &&
                      cached_store_of(*training) != nullptr && !kept.keeps_pairs;
  }
  const auto is_cached = [](const DatasetPtr& set) {
    return set && cached_store_of(*set) != nullptr;
  };
  if (std::ranges::any_of(kept.datasets, is_cached)) ahead_ = Lookahead{order_, schedule_};
}

std::optional<Sampler::Dealt> Sampler::next(RunControl& control) {
  const std::optional<RunSchedule::Slice> slice = schedule_.next(control);
  if (!slice) return std::nullopt;
  if (ahead_) look_ahead(slice->share);
  Dealt dealt{slice->share, samples_at(*slice, order_)};
  if (const int repeats = schedule_.options().repeats;
      repeats > 1 && slice->share.ticket.phase == Phase::train) {
    // A sample's index is never negative, so no copy has the generator of another sample.
    for (const std::int64_t place : repeated_places(*slice, repeats)) {
      dealt.random_keys.push_back(Random(slice->share.random_key).fork(~(place % repeats)).key());
    }
  }
  return dealt;
}

std::vector<std::int64_t> Sampler::samples_at(const RunSchedule::Slice& slice, SampleOrder& order) {
  const Ticket& ticket = slice.share.ticket;
  const std::int64_t rows = slice.share.rows;
  if (ticket.phase != Phase::train) {
    const std::vector<std::int64_t>& by_block = evaluated_by_block(slice);
    std::vector<std::int64_t> indices(rows);
    for (std::int64_t place = slice.first; std::int64_t& index : indices) {
      index = by_block.empty() ? evaluated_at(place, slice) : by_block[place];
      ++place;
    }
    return indices;
  }
  if (const int repeats = schedule_.options().repeats; repeats > 1) {
    std::vector<std::int64_t> indices = repeated_places(slice, repeats);
    for (std::int64_t& index : indices) index = order.at(ticket.epoch, index / repeats, 1)[0];
    return indices;
  }
  if (!groups_by_lane_) return order.at(ticket.epoch, slice.first, rows);
  std::vector<std::int64_t> all = order.at(ticket.epoch, slice.ticket_first, slice.ticket_count);
  order.group_by_lane(ticket.epoch, all);
  const auto begin = all.begin() + (slice.first - slice.ticket_first);
  return {begin, begin + rows};
}

const std::vector<std::int64_t>& Sampler::evaluated_by_block(const RunSchedule::Slice& slice) {
  const Ticket& ticket = slice.share.ticket;
  const auto [entry, is_new] = by_block_.try_emplace({ticket.dataset, ticket.samples});
  std::vector<std::int64_t>& samples = entry->second;
  const std::vector<DatasetPtr>& sets = schedule_.options().datasets;
  if (!is_new || ticket.dataset >= std::ssize(sets) || !sets[ticket.dataset]) return samples;
  const Dataset& set = *sets[ticket.dataset];
  if (store_of(set) == nullptr) return samples;
  const auto block_of = [&](std::int64_t index) { return set.block_of(index).block; };
  for (std::int64_t place = 0; place < ticket.samples; ++place) {
    samples.push_back(evaluated_at(place, slice));
  }
  if (std::ranges::is_sorted(samples, {}, block_of)) samples = std::vector<std::int64_t>();
  std::ranges::stable_sort(samples, {}, block_of);
  return samples;
}

void Sampler::look_ahead(const Share& share) {
  auto& [order, schedule, blocks, last] = *ahead_;
  const std::vector<DatasetPtr>& datasets = schedule_.options().datasets;
  blocks.advance(share.rows);
  RunControl unbroken;
  while (blocks.wants_more() && last.epoch <= share.ticket.epoch + 1) {
    const std::optional<RunSchedule::Slice> slice = schedule.next(unbroken);
    if (!slice) return;
    const Ticket& ticket = slice->share.ticket;
    if (ticket.phase == Phase::marker) continue;
    if (ticket.epoch != last.epoch || ticket.phase != last.phase ||
        ticket.dataset != last.dataset) {
      blocks.begin_pass();
    }
    last = ticket;
    if (ticket.dataset >= std::ssize(datasets) || !datasets[ticket.dataset]) {
      blocks.skip(slice->share.rows);
      continue;
    }
    std::vector<std::int64_t> samples = samples_at(*slice, order);
    if (const auto& is_in_memory = schedule_.options().is_in_memory) {
      const auto is_held = [&](std::int64_t index) { return is_in_memory(ticket.dataset, index); };
      blocks.skip(static_cast<std::int64_t>(std::erase_if(samples, is_held)));
    }
    blocks.expect(*datasets[ticket.dataset], samples, slice->set_size > 8 * ticket.samples);
  }
}

}  // namespace millrace
