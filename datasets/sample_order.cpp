#include <numeric>
#include <utility>

#include <millrace/base/error.hpp>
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

}  // namespace

SampleOrder::SampleOrder(std::int64_t size, std::uint64_t seed,
                         std::vector<std::vector<std::int64_t>> balanced_classes)
    : size_(size), seed_(seed), balanced_classes_(std::move(balanced_classes)) {}

std::vector<std::int64_t> SampleOrder::at(std::int64_t epoch, std::int64_t first,
                                          std::int64_t count) {
  if (epoch != epoch_) {
    Random random = random_for(seed_, RandomUse::order).fork(epoch);
    permutation_.resize(size_);
    std::iota(permutation_.begin(), permutation_.end(), 0);
    if (!balanced_classes_.empty()) deal_by_class(balanced_classes_, random, permutation_);
    shuffle_with(random, permutation_);
    epoch_ = epoch;
  }
  return {permutation_.begin() + first, permutation_.begin() + first + count};
}

}  // namespace millrace
