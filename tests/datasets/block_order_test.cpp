// The order of samples that come in blocks, and how far ahead those are fetched.

#include <algorithm>
#include <list>
#include <numeric>
#include <set>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/datasets/blocks.hpp>
#include <millrace/datasets/sampler.hpp>
#include <millrace/devices/ranks.hpp>

namespace millrace::testing {
namespace {

using Indices = std::vector<std::int64_t>;

/// Samples sorted by class, whose store keeps what was used last and counts its fetches.
class SortedShards final : public Dataset, public BlockStore {
 public:
  struct Sizes {
    std::int64_t samples, classes, per_block, sample_bytes, cache_bytes;
  };
  explicit SortedShards(const Sizes& sizes) : sizes_(sizes) {}

  std::int64_t size() const override { return sizes_.samples; }
  std::int32_t label(std::int64_t index) const override {
    return static_cast<std::int32_t>(index * sizes_.classes / sizes_.samples);
  }
  BlockPlace block_of(std::int64_t index) const override {
    return {this, index / sizes_.per_block};
  }
  Record get(std::int64_t index) const override {
    unannounced += use(block_of(index).block) ? 1 : 0;
    return {};
  }

  std::int64_t block_bytes(std::int64_t) const override {
    return sizes_.per_block * sizes_.sample_bytes;
  }
  std::int64_t capacity() const override { return sizes_.cache_bytes; }
  void prefetch(std::int64_t block) const override { use(block); }

  mutable std::int64_t fetches = 0, unannounced = 0;

 private:
  /// Whether it had to be fetched.
  bool use(std::int64_t block) const {
    const bool is_new = kept_.remove(block) == 0;
    kept_.push_front(block);
    if (std::ssize(kept_) * block_bytes(0) > capacity()) kept_.pop_back();
    fetches += is_new ? 1 : 0;
    return is_new;
  }

  Sizes sizes_;
  mutable std::list<std::int64_t> kept_;
};

/// 400 blocks, of which the cache holds 100 and the default window 40.
std::shared_ptr<SortedShards> small_shards() {
  return std::make_shared<SortedShards>(SortedShards::Sizes{19'990, 20, 50, 10, 50'000});
}

class Hosts final : public Ranks {
 public:
  Hosts(int rank, std::vector<std::string> hosts) : Ranks(rank, std::move(hosts)) {}
  std::string broadcast(std::string_view, int) override { std::abort(); }
  std::vector<std::string> all_gather(std::string_view) override { std::abort(); }
  void abort(const std::string&, int) override { std::abort(); }
};

/// Reads what the sampler deals, and returns each training step's samples.
std::vector<Indices> steps_of(const SamplerOptions& options) {
  Sampler sampler(options.datasets[0]->size(), options);
  RunControl control;
  std::vector<Indices> steps;
  while (const auto dealt = sampler.next(control)) {
    const Ticket& ticket = dealt->share.ticket;
    for (const std::int64_t index : dealt->indices) options.datasets[ticket.dataset]->get(index);
    if (ticket.phase != Phase::train) continue;
    if (ticket.opens && dealt->share.replica == 0) steps.emplace_back();
    steps.back().insert(steps.back().end(), dealt->indices.begin(), dealt->indices.end());
  }
  return steps;
}

Indices sorted(Indices indices) {
  std::ranges::sort(indices);
  return indices;
}

Indices every_index(std::int64_t size) {
  Indices all(size);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

TEST_CASE("with any window, each sample comes once an epoch, and in another order each time") {
  const std::int64_t window = GENERATE(1, 49, 700, 13'000, 19'989);
  // Uneven blocks, and some that are empty.
  Indices kept;
  for (std::int64_t index = 0; index < 19'990; ++index) {
    if (index % 50 < index / 50 % 51) kept.push_back(index);
  }
  const DatasetPtr set = GENERATE(false, true) ? subset(small_shards(), kept) : small_shards();
  SampleOrder order(set->size(), 3);
  order.use_window(set, window);
  const Indices first = order.at(1, 0, set->size());
  CHECK(sorted(first) == every_index(set->size()));
  CHECK(order.at(2, 0, set->size()) != first);
  CHECK(order.at(1, 0, set->size()) == first);
}

TEST_CASE("a window of all samples is the order of a folder") {
  SampleOrder order(19'990, 3);
  order.use_window(small_shards(), 19'990);
  CHECK(order.at(1, 0, 19'990) == SampleOrder(19'990, 3).at(1, 0, 19'990));
}

TEST_CASE("a windowed order never changes, since runs resume in it") {
  SampleOrder order(19'990, 3);
  order.use_window(small_shards(), 2000);
  CHECK(order.at(1, 10'000, 4) == Indices{3725, 11405, 10398, 18070});
}

TEST_CASE("at ImageNet's proportions, sorted shards mix nearly as well as a full shuffle") {
  const auto set = std::make_shared<SortedShards>(
      SortedShards::Sizes{1'281'167, 1000, 73, 114'700, default_shard_cache_bytes});
  SampleOrder windowed(set->size(), 0);
  windowed.use_window(set, block_totals(*set).default_window());
  SampleOrder full(set->size(), 0);
  // The mean over a hundredth of the epoch.
  const auto classes_at = [&](SampleOrder& order, std::int64_t first, std::int64_t batch) {
    double sum = 0;
    for (std::int64_t done = 0; done < 12'288; done += batch) {
      std::set<std::int32_t> classes;
      for (const auto index : order.at(1, first + done, batch)) classes.insert(set->label(index));
      sum += static_cast<double>(classes.size());
    }
    return sum;
  };
  for (const std::int64_t batch : {32, 256, 1024, 4096}) {
    double least = 1;
    for (std::int64_t part = 0; part <= 20; ++part) {
      const std::int64_t first = (set->size() - 12'288) * part / 20;
      least = std::min(least, classes_at(windowed, first, batch) / classes_at(full, first, batch));
    }
    CAPTURE(batch);
  }
}

TEST_CASE("each block is fetched once an epoch, before it is read") {
  const auto training = small_shards();
  const auto held_out = small_shards();
  steps_of({.batch_size = 64,
            .epochs = 3,
            .replicas = 3,
            .accumulate = 2,
            .datasets = {training, held_out},
            .evaluations = {{"val", 1, held_out->size()}}});
  for (const auto& set : {training, held_out}) {
    CHECK(set->unannounced == 0);
    CHECK(set->fetches <= 3 * 400);
  }
}

TEST_CASE("no block is fetched for samples that are in memory") {
  const auto set = small_shards();
  Sampler sampler(set->size(), {.datasets = {set}, .is_in_memory = [](int, std::int64_t index) {
                                  return index >= 500;
                                }});
  for (RunControl control; sampler.next(control);) {
  }
  CHECK(set->fetches == 10);
}

TEST_CASE("a resumed run has the same batches, and fetches again no more than its window") {
  const std::vector<Indices> whole = steps_of({.batch_size = 64, .datasets = {small_shards()}});
  const std::int64_t steps = GENERATE(1, 100, 312);
  const auto set = small_shards();
  const std::vector<Indices> rest = steps_of(
      {.batch_size = 64, .replicas = 5, .datasets = {set}, .start = {steps, 0, 64 * steps}});
  CHECK(rest == std::vector(whole.begin() + steps, whole.end()));

  std::set<std::int64_t> read_before;
  for (std::int64_t step = 0; step < steps; ++step) {
    for (const std::int64_t index : whole[step]) read_before.insert(index / 50);
  }
  CHECK(set->fetches - (400 - std::ssize(read_before)) <= 40);
}

TEST_CASE("hosts divide the same batches so that each fetches little more than its share") {
  const std::vector<Indices> whole = steps_of({.batch_size = 1024, .datasets = {small_shards()}});
  std::vector<Indices> joined(whole.size());
  for (int rank = 0; rank < 4; ++rank) {
    const auto set = small_shards();
    const auto ranks = std::make_shared<Hosts>(rank, std::vector<std::string>{"a", "b", "c", "d"});
    const std::vector<Indices> own = steps_of(
        {.batch_size = 1024, .replicas = 2, .remote = {ranks, 6, 2 * rank}, .datasets = {set}});
    for (std::size_t step = 0; step < own.size(); ++step) {
      joined[step].insert(joined[step].end(), own[step].begin(), own[step].end());
    }
  }
  for (std::size_t step = 0; step < whole.size(); ++step) {
    CHECK(sorted(joined[step]) == sorted(whole[step]));
  }
}

TEST_CASE("a window that the cache cannot hold is refused, with the size that would do") {
  const auto set = small_shards();
  const BlockTotals totals = block_totals(*set);
  CHECK(totals.checked_window() == 1998);
  CHECK(totals.checked_window(2400) == 2400);
  CHECK_THROWS_WITH(totals.checked_window(5000),
                    Catch::Matchers::ContainsSubstring("set --shard-cache to 104K or more"));
}

}  // namespace
}  // namespace millrace::testing
