#pragma once

#include <functional>
#include <optional>
#include <vector>

#include <millrace/datasets/transforms.hpp>
#include <millrace/pipeline/detail/memory_quota.hpp>
#include <millrace/pipeline/stage.hpp>
#include <millrace/stages/alternating_flip.hpp>
#include <millrace/stages/bad_samples.hpp>
#include <millrace/stages/image_cache.hpp>
#include <millrace/stages/sample.hpp>

namespace millrace {

/// The `decode` stage for image files and raw pixels of any size; it gives RGB. Each image's
/// generator depends on the seed, the epoch and its index alone.
struct DecodeAugment {
  std::vector<Transform> training;
  /// For evaluation and prediction.
  std::vector<Transform> evaluation;
  Decoding decoding = Decoding::exact;
  BadSamples bad_samples;
  ImageCache cache;
  /// As in `StageOptions`.
  std::function<std::vector<Cure>()> find_cures;
  /// Is asked for the raw pixels of a sample that was refused, by its index, before that counts as
  /// bad. It may have none either.
  std::function<std::optional<Record>(std::int64_t)> other_decoder;
  /// After the `training` transforms.
  std::optional<AlternatingFlip> alternating_flip;

  StageOptions options() const { return {.concurrency = all_threads, .find_cures = find_cures}; }
  Samples<Image> operator()(Samples<Record> records) const;
  /// For the graph: the same for as many as the memory budget has room for.
  std::optional<Samples<Image>> work_within(Samples<Record>& records,
                                            detail::MemoryQuota& quota) const;
};

}  // namespace millrace
