#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include <millrace/datasets/fetch_ahead.hpp>
#include <millrace/datasets/run_schedule.hpp>
#include <millrace/datasets/sample_order.hpp>

namespace millrace {

/// A run's schedule, with the samples that are at its places.
class Sampler {
 public:
  struct Dealt {
    Share share;
    std::vector<std::int64_t> indices;
    /// With `SamplerOptions::repeats`, in training: each row's `Share::random_key`.
    std::vector<std::uint64_t> random_keys;
  };

  /// `size` is the training set's. Throws `InputError` for options out of range.
  Sampler(std::int64_t size, SamplerOptions options);

  /// `SampleSource` brings the control that obeys `is_interrupted` and `save_every_time`.
  std::optional<Dealt> next(RunControl& control);

  ShareSizes share_sizes() const { return schedule_.share_sizes(); }
  int replicas() const { return schedule_.options().replicas; }
  const RunSchedule& schedule() const { return schedule_; }

 private:
  /// The same run, further on.
  struct Lookahead {
    SampleOrder order;
    RunSchedule schedule;
    FetchAhead blocks;
    Ticket ticket;
  };

  std::vector<std::int64_t> samples_at(const RunSchedule::Slice& slice, SampleOrder& order);
  /// The samples of the slice's whole pass; empty if their own order is that of their blocks.
  const std::vector<std::int64_t>& evaluated_by_block(const RunSchedule::Slice& slice);
  void look_ahead(const Share& share);

  SampleOrder order_;
  RunSchedule schedule_;
  /// Empty if no block needs fetching.
  std::optional<Lookahead> ahead_;
  /// By data set and number of samples.
  std::map<std::pair<int, std::int64_t>, std::vector<std::int64_t>> by_block_;
  /// So that a host fetches little more than its share of the blocks.
  bool groups_by_lane_ = false;
};

}  // namespace millrace
