#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/pipeline/detail/memory_quota.hpp>
#include <millrace/pipeline/stage.hpp>
#include <millrace/stages/bad_samples.hpp>
#include <millrace/stages/image_cache.hpp>
#include <millrace/stages/sample.hpp>

namespace millrace {

/// The `read` stage: fetches each index from the data set that its ticket names.
struct Reader {
  /// The training set first, then those that the evaluations refer to.
  std::vector<DatasetPtr> datasets;
  /// For images; the same handles as `DecodeAugment` has.
  BadSamples bad_samples;
  ImageCache cache;

  StageOptions options() const;
  Samples<Record> operator()(Samples<std::int64_t> indices) const;
  /// For the graph: the same for as many as the memory budget has room for.
  std::optional<Samples<Record>> work_within(Samples<std::int64_t>& indices,
                                             detail::MemoryQuota& quota) const;
};

}  // namespace millrace
