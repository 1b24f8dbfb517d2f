#pragma once

// Samples by their class.

#include <cstdint>
#include <vector>

#include <millrace/datasets/dataset.hpp>

namespace millrace {

/// For each class, the indices of its samples, in order.
using ClassMembers = std::vector<std::vector<std::int64_t>>;

/// For at least `classes` classes. A sample whose label is negative or unreadable is in none.
ClassMembers class_members(const Dataset& dataset, std::int64_t classes = 0);

/// As `hold_out`, but stratified: each class gives one sample, as far as `count` goes, and then its
/// share. Each keeps at least one, so fewer may be held out.
DatasetSplit hold_out_by_class(const DatasetPtr& dataset, std::int64_t count, std::uint64_t seed);

}  // namespace millrace
