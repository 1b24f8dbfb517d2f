#pragma once

// The messages between the device stages. Each tells of work that is enqueued, not of work that is
// done: its events say when that is.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <millrace/datasets/sampler.hpp>
#include <millrace/devices/stream.hpp>

namespace millrace {

using HostClock = std::chrono::steady_clock;

/// Work of one stream between two timed events. Whatever it waits for is enqueued before it begins,
/// so the time between spans is idle time.
struct StreamSpan {
  /// A pass and an update run on the compute stream; either may take several spans.
  enum class Kind : std::uint8_t { copy, pass, all_reduce, update, snapshot };

  Kind kind = Kind::pass;
  /// When the host began to enqueue it, and when it had enqueued all of it.
  HostClock::time_point issue_began, issue_ended;
  EventPtr began, ended;

  static StreamSpan begin(Kind kind, Stream& stream) {
    return {kind, HostClock::now(), {}, stream.record(Timing::on)};
  }
  const EventPtr& end(Stream& stream) {
    issue_ended = HostClock::now();
    return ended = stream.record(Timing::on);
  }
};

/// What one replica has enqueued for a ticket, and what must be kept until that is done.
struct ReplicaWork {
  /// Those of one kind are in their stream's order. All are done once the ticket is.
  std::vector<StreamSpan> spans;
  /// When the batch reached `prefetch`.
  HostClock::time_point batch_arrived;
  /// The batch's buffers.
  std::shared_ptr<const void> memory;
  /// Pinned f32 [rows, outputs], for a ticket that predicts. Of several outputs, it holds one
  /// after the other.
  TensorView outputs;
};

/// Values that one replica wants summed over all: a slice of the gradients, a step's loss and
/// counts, both together, or an evaluation's totals. Every ticket gives each replica the same
/// buckets in the same order, and at least one.
///
/// A stage between `forward_backward` and `optimizer_step` passes every bucket on, in order. It may
/// change `values` in place once `ready` is reached, and then replaces `ready` by an event behind
/// that work. All replicas must end with the same bits.
struct Bucket {
  Ticket ticket;
  /// f32, bf16 or f64. None if the ticket has nothing to sum.
  TensorView values;
  EventPtr ready;
  bool is_last = true;
  /// The part of `values` that is gradients, or none. The rest must be summed exactly.
  TensorView gradients;
  /// Each bucket brings its own spans, and the last one the rest.
  ReplicaWork work;

  std::optional<std::int64_t> save_point() const { return ticket.save_point(); }
};

/// All of a ticket's work is enqueued, so the weights are ready for whatever is enqueued next.
struct Issued {
  Ticket ticket;
  double learning_rate = 0;
  /// Of the parameter groups, if one has an optimizer or a schedule of its own.
  std::vector<double> group_rates;
  std::vector<ReplicaWork> work;  // by replica
  /// The ticket is done when all of these are.
  std::vector<EventPtr> done;
  /// Pinned copies from the first replica, which all others equal; none where the ticket has none.
  Tensor update_state;  // an `ops::UpdateState`
  Tensor scores;        // f64: an evaluation's totals
  Tensor snapshot;      // the weights and the optimizer's state
  /// What `Training::average` gives for the step.
  double average_weight = 0;

  std::optional<std::int64_t> save_point() const { return ticket.save_point(); }
};

}  // namespace millrace
