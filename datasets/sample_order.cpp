#include <algorithm>
#include <numeric>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/datasets/blocks.hpp>
#include <millrace/datasets/sample_order.hpp>
#include <millrace/devices/random.hpp>

namespace millrace {
namespace {

template <class T>
void shuffle_with(Random& random, std::vector<T>& items) {
  for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[random.below(i)]);
}

/// Fills `order` from the classes in turn. Within a class, no sample repeats before all have come.
void deal_by_class(std::vector<std::vector<std::int64_t>> classes, Random& random,
                   std::vector<std::int64_t>& order) {
  std::erase(classes, std::vector<std::int64_t>{});
  if (classes.empty()) throw InputError("there is no labelled sample to balance");
  shuffle_with(random, classes);
  for (auto& members : classes) shuffle_with(random, members);
  for (std::size_t i = 0; i < order.size(); ++i) {
    const auto& members = classes[i % classes.size()];
    order[i] = members[i / classes.size() % members.size()];
  }
}

/// An epoch lasts 2^32 ticks. A block's samples come at random ticks of its turn.
struct Turn {
  std::int64_t samples = 0;
  std::uint64_t first = 0, ticks = 0;
};

/// The first block gets a random share of its time from the last, or all lanes would need a new
/// block at once.
void take_turns(const std::vector<std::int64_t>& lane, Random& random, std::vector<Turn>& turns) {
  constexpr std::int64_t usual = 256;
  const std::int64_t shift = static_cast<std::int64_t>(random.below(usual)) - (usual / 2);
  std::vector<std::int64_t> ends{0};
  for (const std::int64_t block : lane) {
    const std::int64_t pace =
        usual + (block == lane.front() ? shift : 0) - (block == lane.back() ? shift : 0);
    ends.push_back(ends.back() + (pace * turns[block].samples));
  }
  const auto tick_at = [&](std::size_t end) {
    return static_cast<std::uint64_t>(static_cast<double>(ends[end]) /
                                      static_cast<double>(ends.back()) * UINT32_MAX);
  };
  for (std::size_t i = 0; i < lane.size(); ++i) {
    turns[lane[i]].first = tick_at(i);
    turns[lane[i]].ticks = tick_at(i + 1) - tick_at(i) + 1;
  }
}

/// Returns each block's lane.
std::vector<std::int64_t> mix_in_lanes(const Dataset& set, std::int64_t window, Random& random,
                                       std::vector<std::int64_t>& samples) {
  std::vector<Turn> turns;
  for (const std::int64_t sample : samples) {
    const std::int64_t block = set.block_of(sample).block;
    if (block >= std::ssize(turns)) turns.resize(block + 1);
    ++turns[block].samples;
  }
  std::vector<std::int64_t> blocks;
  for (std::int64_t block = 0; block < std::ssize(turns); ++block) {
    if (turns[block].samples > 0) blocks.push_back(block);
  }
  const std::int64_t count = std::ssize(blocks);
  std::ranges::rotate(blocks, blocks.begin() + static_cast<std::int64_t>(random.below(count)));

  // With a few lanes less now and then, other blocks meet in each epoch.
  const std::int64_t most = std::max<std::int64_t>(window * count / set.size(), 1);
  std::vector<std::int64_t> names(most - random.below((most / 32) + 1));
  std::iota(names.begin(), names.end(), 0);
  shuffle_with(random, names);
  std::vector<std::int64_t> lanes(turns.size());
  for (std::int64_t i = 0; i < std::ssize(names); ++i) {
    std::vector lane(blocks.begin() + (i * count / std::ssize(names)),
                     blocks.begin() + ((i + 1) * count / std::ssize(names)));
    // Many lanes that go straight on stay evenly spread over the data. A few would sweep it slowly.
    if (names.size() < lane.size()) shuffle_with(random, lane);
    take_turns(lane, random, turns);
    for (const std::int64_t block : lane) lanes[block] = names[i];
  }

  // Sorted as one number, with the tick above the sample.
  for (std::int64_t& sample : samples) {
    const Turn& turn = turns[set.block_of(sample).block];
    sample |= static_cast<std::int64_t>(turn.first + random.below(turn.ticks)) << 31U;
  }
  std::ranges::sort(samples);
  for (std::int64_t& sample : samples) sample &= INT32_MAX;
  return lanes;
}

}  // namespace

SampleOrder::SampleOrder(std::int64_t size, std::uint64_t seed,
                         std::vector<std::vector<std::int64_t>> balanced_classes)
    : size_(size), seed_(seed), balanced_classes_(std::move(balanced_classes)) {}

void SampleOrder::use_window(DatasetPtr set, std::int64_t window) {
  if (window >= size_ || store_of(*set) == nullptr) return;
  if (size_ > INT32_MAX) throw InputError("a shuffle window takes fewer than 2^31 samples");
  set_ = std::move(set);
  window_ = window;
  kept_ = {};
}

const SampleOrder::Permutation& SampleOrder::of(std::int64_t epoch) {
  if (kept_.epoch == epoch) return kept_;
  Random random = random_for(seed_, RandomUse::order).fork(epoch);
  kept_.samples.resize(size_);
  std::iota(kept_.samples.begin(), kept_.samples.end(), 0);
  if (!balanced_classes_.empty()) deal_by_class(balanced_classes_, random, kept_.samples);
  if (set_) {
    kept_.lanes = mix_in_lanes(*set_, window_, random, kept_.samples);
  } else {
    shuffle_with(random, kept_.samples);
  }
  kept_.epoch = epoch;
  return kept_;
}

std::vector<std::int64_t> SampleOrder::at(std::int64_t epoch, std::int64_t first,
                                          std::int64_t count) {
  const auto begin = of(epoch).samples.begin() + first;
  return {begin, begin + count};
}

void SampleOrder::group_by_lane(std::int64_t epoch, std::span<std::int64_t> samples) {
  const std::vector<std::int64_t>& lanes = of(epoch).lanes;
  if (lanes.empty()) return;
  std::ranges::stable_sort(
      samples, {}, [&](std::int64_t sample) { return lanes[set_->block_of(sample).block]; });
}

}  // namespace millrace
