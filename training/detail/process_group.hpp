#pragma once

#include <functional>
#include <memory>
#include <optional>

#include <millrace/devices/ranks.hpp>
#include <millrace/training/resume/start.hpp>

namespace millrace::detail {

/// What the ranks of a run do together outside its graph. Rank 0 *leads*: it alone sees the run
/// folder. All ranks make the same calls in the same order; for one process they do nothing.
class ProcessGroup {
 public:
  /// This process alone, or with all that its launcher started.
  ProcessGroup() = default;
  static ProcessGroup launched();

  bool leads() const { return !ranks_ || ranks_->rank() == 0; }
  /// Null for one process.
  const std::shared_ptr<Ranks>& ranks() const { return ranks_; }

  /// Sets the threads and the memory that are left open to this rank's share of its host.
  RunOptions share_of_host(RunOptions options) const;

  /// Each gives all ranks what the leader has.
  void share(Json& json) const;
  void share(std::optional<SavedModel>& saved) const;
  void share(Start& start) const;
  void share_notes(Start& start) const;

  /// Throws an `InputError` that names what differs from the leader's `facts`, an object of texts.
  void expect_same(const Json& facts, const std::string& cure) const;

  /// The same for resolved options, and for data.
  void expect_same(const App& app, TrainOptions options) const;
  void expect_same(const Data& data) const;

  /// Calls `load` on one rank of each host first, so that the others find the caches filled.
  void load_in_turns(const std::function<void()>& load) const;

  /// Throws unless `last`, the last ticket of a graph here, ended the run for all.
  void expect_ending(const Ticket& last) const;
  /// Call it on a failure, before the devices go and take the other ranks' sums with them.
  void tell_cause(const std::string& message, const std::exception_ptr& error) const;
  /// Of a graph that has run to its end here, with the devices of all ranks.
  GraphReport report_of_all(GraphReport own) const;

 private:
  std::shared_ptr<Ranks> ranks_;
};

}  // namespace millrace::detail
