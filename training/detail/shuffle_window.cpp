#include <algorithm>
#include <set>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/blocks.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/detail/shuffle_window.hpp>

namespace millrace::detail {
namespace {

/// Of the run that is resumed; all samples if it had none.
std::int64_t window_before(const Run::State& run, std::int64_t size) {
  const std::string word = word_of(saved_config(run.start.saved.value()), "shuffle-window");
  return word.empty() ? size : std::min<std::int64_t>(std::stoll(word), size);
}

/// Counts the classes in as many evenly spaced blocks as the window holds.
void warn_of_poor_mixing(const Run::State& run, const BlockTotals& totals, std::int64_t window) {
  const Dataset& set = *run.data.parts.kept;
  const std::vector<std::int64_t>& counts = run.data.class_counts;
  const std::int64_t lanes = std::max<std::int64_t>(window * totals.blocks / totals.samples, 1);
  const std::int64_t wanted = std::min<std::int64_t>(
      std::ssize(counts) - std::ranges::count(counts, 0), run.options.batch_size.value());
  const std::int64_t stride = totals.blocks / lanes;
  std::set<std::int32_t> classes;
  for (std::int64_t index = 0; index < totals.samples && std::ssize(classes) < wanted; ++index) {
    if (set.block_of(index).block % stride == 0) classes.insert(set.label(index));
  }
  if (2 * std::ssize(classes) > wanted || window < wanted) return;
  notice(fmt::format(
      "The shards are sorted by class, and a window of {} samples mixes only about {} of the {} "
      "classes at a time, which trains badly. Raise --shard-cache and --shuffle-window, or write "
      "the shards shuffled.",
      window, classes.size(), counts.size()));
}

}  // namespace

void settle_shuffle_window(Run::State& run) {
  std::optional<std::int64_t>& window = run.options.source.shuffle_window;
  const BlockTotals totals = block_totals(*run.data.parts.kept);
  if (totals.store == nullptr) {
    if (!window) return;
    throw InputError(fmt::format(
        "--shuffle-window is for shards, and {} is shuffled whole; leave it out", run.data.source));
  }
  const std::int64_t place = run.resumed().position.samples;
  const bool is_within_epoch = place > 0 && place < totals.samples;
  const std::int64_t before = run.start.resumes ? window_before(run, totals.samples) : 0;
  // The hosts' caches may differ.
  Json agreed = window.value_or(is_within_epoch ? before : totals.default_window());
  run.group.share(agreed);
  window = totals.checked_window(agreed.get<std::int64_t>());
  if (is_within_epoch && std::min(*window, totals.samples) != before) {
    throw InputError(fmt::format(
        "cannot resume: another --shuffle-window would repeat some samples of this epoch and leave "
        "others out; keep {} until the epoch has ended",
        before));
  }
  if (is_within_epoch && before < totals.samples &&
      run.start.saved.value().about.block_layout != totals.layout) {
    throw InputError(
        "cannot resume: these shards are compressed or grouped otherwise than the run's, which "
        "would repeat some samples of this epoch and leave others out; keep the run's until the "
        "epoch has ended");
  }
  if (*window < totals.samples && run.group.leads()) warn_of_poor_mixing(run, totals, *window);
}

}  // namespace millrace::detail
