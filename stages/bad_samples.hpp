#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <millrace/base/error.hpp>
#include <millrace/datasets/dataset.hpp>
#include <millrace/devices/ranks.hpp>

namespace millrace {

/// What `Reader` and `DecodeAugment` do with an image that cannot be read or decoded. It is a
/// handle: give both stages the same one. The default one lets the error through.
///
/// A skipped image leaves its row to a plain grey one with the label -1, which counts in no loss
/// and no metric. So every batch keeps its size, and every other sample its place.
class BadSamples {
 public:
  BadSamples() = default;
  /// Skips this many different samples, and fails at the next.
  explicit BadSamples(std::int64_t limit);

  /// The record to use instead of sample `index` of data set `dataset`. Throws `InputError` past
  /// the limit.
  Record replace(int dataset, std::int64_t index, const InputError& cause) const;

  /// These files are known to be gone. They are skipped whatever the limit, and do not count
  /// towards it. Call it before the run.
  void pass_over(const std::vector<std::string>& paths) const;

  bool has_skipped(int dataset, std::int64_t index) const;
  /// Why each was skipped, sorted. A sample that is met again is listed once.
  std::vector<std::string> causes() const;

  /// All ranks call this before the run. From then on rank 0 counts and lists what any of them
  /// skips, a moment later, and ends all past the limit.
  void count_over(const std::shared_ptr<Ranks>& ranks) const;
  /// All ranks call this after the run, to give rank 0 what is still on its way.
  void finish_counting() const;

  /// Lists the causes in a checkpoint's notes too. They count towards the limit only once they are
  /// met again, since their files may have been mended.
  void remember(const std::map<std::string, std::string>& notes) const;
  void to_notes(std::map<std::string, std::string>& notes) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace millrace
