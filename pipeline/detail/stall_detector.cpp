#include <algorithm>
#include <tuple>
#include <utility>

#include <millrace/pipeline/detail/stall_detector.hpp>

namespace millrace::detail {
namespace {

bool waits_for_thread(const StallDetector::Observation& seen) {
  return seen.job.place == RunningJob::Place::queued;
}

}  // namespace

std::vector<RunningJob> StallDetector::look(std::span<const Observation> observations,
                                            Duration passed) {
  // A job that waits for a thread is held up by those that have one.
  const bool none_has_begun = std::ranges::all_of(observations, waits_for_thread);
  std::vector<Tracked> now;
  for (const Observation& seen : observations) {
    if (none_has_begun || !waits_for_thread(seen)) now.push_back(follow(seen, passed));
  }
  tracked_ = std::move(now);
  since_finding_ += passed;

  // A call that does not return holds a thread, which work elsewhere may be waiting for.
  std::ranges::sort(tracked_, {}, [](const Tracked& one) {
    return std::tuple(one.job.place, -one.quiet, one.job.stage, one.job.number);
  });
  std::vector<RunningJob> found;
  for (const Tracked& one : tracked_) {
    if (one.quiet < timeout_ || !stalled_stages_.insert(one.job.stage).second) continue;
    found.push_back(one.job);
    since_finding_ = {};
  }
  return found;
}

StallDetector::Tracked StallDetector::follow(const Observation& seen, Duration passed) const {
  const auto before = std::ranges::find_if(tracked_, [&](const Tracked& one) {
    return one.job.stage == seen.job.stage && one.job.number == seen.job.number &&
           one.job.place == seen.job.place;
  });
  if (before == tracked_.end()) return {seen, -seen.extra_time, !stalled_stages_.empty()};
  if (before->progress != seen.progress || before->job.outputs != seen.job.outputs) return {seen};
  return {seen, before->quiet + passed, before->is_doomed};
}

bool StallDetector::is_hopeless() const {
  const auto has_stalled = [&](const Tracked& one) { return one.quiet >= timeout_; };
  const auto is_given_up = [&](const Tracked& one) {
    return one.quiet >= (one.is_doomed ? grace_ : timeout_);
  };
  return since_finding_ >= grace_ && std::ranges::any_of(tracked_, has_stalled) &&
         std::ranges::all_of(tracked_, is_given_up);
}

}  // namespace millrace::detail
