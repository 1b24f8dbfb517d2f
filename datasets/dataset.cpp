#include <iterator>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/devices/random.hpp>

namespace millrace {
namespace {

class Subset final : public Dataset {
 public:
  Subset(DatasetPtr whole, std::vector<std::int64_t> indices)
      : whole_(std::move(whole)), indices_(std::move(indices)) {}

  std::int64_t size() const override { return std::ssize(indices_); }

  Record get(std::int64_t index) const override {
    detail::check_index(index, size());
    return whole_->get(indices_[index]);
  }

  std::int32_t label(std::int64_t index) const override {
    detail::check_index(index, size());
    return whole_->label(indices_[index]);
  }

  BlockPlace block_of(std::int64_t index) const override {
    detail::check_index(index, size());
    return whole_->block_of(indices_[index]);
  }

 private:
  DatasetPtr whole_;
  std::vector<std::int64_t> indices_;
};

}  // namespace

DatasetPtr subset(const DatasetPtr& dataset, std::vector<std::int64_t> indices) {
  return std::make_shared<Subset>(dataset, std::move(indices));
}

DatasetSplit split_by(const DatasetPtr& dataset, const std::vector<bool>& is_held) {
  std::vector<std::int64_t> kept;
  std::vector<std::int64_t> held;
  for (std::int64_t index = 0; index < dataset->size(); ++index) {
    (is_held[index] ? held : kept).push_back(index);
  }
  return {subset(dataset, std::move(kept)), subset(dataset, std::move(held))};
}

std::vector<bool> draw_held_out(std::int64_t size, std::int64_t count, std::uint64_t seed) {
  if (count < 0 || count > size) {
    throw InputError(
        fmt::format("cannot hold out {} of {} samples; ask for 0 to {}", count, size, size));
  }
  // Selection sampling: each sample is taken with the chance (still needed) / (still to come).
  Random random = random_for(seed, RandomUse::split);
  std::vector<bool> is_held(size);
  for (std::int64_t index = 0; index < size; ++index) {
    is_held[index] = std::cmp_less(random.below(size - index), count);
    if (is_held[index]) --count;
  }
  return is_held;
}

DatasetSplit hold_out(const DatasetPtr& dataset, std::int64_t count, std::uint64_t seed) {
  return split_by(dataset, draw_held_out(dataset->size(), count, seed));
}

}  // namespace millrace
