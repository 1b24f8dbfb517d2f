#pragma once

#include <cstdint>
#include <set>
#include <string>

#include <millrace/datasets/dataset.hpp>

namespace millrace::detail {

/// Of a set's size and 64 evenly spaced samples, or the first of shards, with their labels. The set
/// may be null.
std::string spot_check(const DatasetPtr& set);

/// Enough of a training set to know its samples again, under any name.
struct TrainedSamples {
  TrainedSamples() = default;
  explicit TrainedSamples(const Dataset& training);

  /// About how many of the set's samples were trained on. It reads up to `most` of them.
  std::int64_t count_in(const Dataset& set, std::int64_t most) const;

  /// Of the bytes of up to 256 evenly spaced samples. There are none if many of those are equal, as
  /// rows of a few categories are: a match would then prove nothing.
  std::set<std::string> digests;
  /// How many training samples each stands for.
  double stride = 1;
};

/// Whether most of the set was trained on, judged by a part of it that is quick to read.
bool is_mostly_trained(const TrainedSamples& trained, const Dataset& set);

/// Throws `InputError` if more than `share` of the set was trained on.
void refuse_trained(const TrainedSamples& trained, const Dataset& set, const std::string& name,
                    const std::string& cure, double share = 0.5);

/// Throws `InputError` if the set has any of the very samples of `training`, from the same shards.
void refuse_shared(const Dataset& training, const Dataset& set, const std::string& name,
                   const std::string& cure);

}  // namespace millrace::detail
