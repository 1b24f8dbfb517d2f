#pragma once

#include <cstdint>
#include <set>
#include <string>

#include <millrace/datasets/dataset.hpp>

namespace millrace::detail {

/// Of a set's size and 64 evenly spaced samples, with their labels. The set may be null.
std::string spot_check(const DatasetPtr& set);

/// Enough of a training set to know its samples again, under any name.
struct TrainedSamples {
  TrainedSamples() = default;
  explicit TrainedSamples(const Dataset& training);

  /// About how many of the set's samples were trained on. It reads them all.
  std::int64_t count_in(const Dataset& set) const;

  /// Of the bytes of up to 256 evenly spaced samples.
  std::set<std::string> digests;
  /// How many training samples each stands for.
  double stride = 1;
};

/// Throws `InputError` if more than `share` of the set was trained on.
void refuse_trained(const TrainedSamples& trained, const Dataset& set, const std::string& name,
                    const std::string& cure, double share = 0.5);

}  // namespace millrace::detail
