#include <algorithm>
#include <atomic>
#include <cmath>

#include <millrace/devices/backend/backend.hpp>
#include <millrace/devices/backend/services.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/stages/detail/replica_group.hpp>
#include <millrace/stages/forward_backward.hpp>

namespace millrace {
namespace {

/// One ticket on one replica's thread.
class Pass {
 public:
  Pass(detail::ReplicaGroup& group, int replica, DeviceBatch batch)
      : group_(&group), member_(&group[replica]), batch_(std::move(batch)) {}

  const Ticket& ticket() const { return batch_.share.ticket; }

  /// Enqueues the work up to the next bucket. The pass is over once a bucket `is_last`.
  Bucket advance() {
    const bool is_first = buckets_sent_ == 0;
    if (is_first && batch_.ready) stream().wait(*batch_.ready);
    span_ = StreamSpan::begin(StreamSpan::Kind::pass, stream());
    return is_first ? begin() : next_gradients();
  }

 private:
  using Part = backend::Section::Kind;

  void announce(Part part) const {
    member_->device->services().announce(
        backend::Section{part, batch_.share.rows, micro_batches()});
  }

  /// Shares differ by a row at most, so this is exact unless they are tiny.
  int micro_batches() const {
    if (ticket().phase != Phase::train || (ticket().opens && ticket().closes)) return 1;
    const auto rows = static_cast<double>(std::max<std::int64_t>(batch_.share.rows, 1));
    const double count = static_cast<double>(ticket().samples) / (rows * group_->size());
    return std::max(static_cast<int>(std::lround(count)), 2);
  }

  Stream& stream() const { return member_->device->compute_stream(); }

  Bucket begin() {
    detail::Replica& replica = *member_->replica;
    const detail::BatchTensors tensors{batch_.inputs, batch_.targets, batch_.keys};

    if (ticket().phase == Phase::train) {
      announce(Part::forward);
      if (ticket().opens) replica.begin_step(ticket().position.steps);
      replica.forward(tensors, group_->nominal_count(ticket().samples));
      announce(Part::backward);
      if (ticket().closes) return next_gradients();
      replica.backward();
    } else if (ticket().phase == Phase::evaluate) {
      announce(Part::evaluation);
      evaluate(tensors);
      if (ticket().closes) return last_bucket(member_->scores);
    } else if (batch_.outputs) {
      announce(Part::evaluation);
      stream().copy(replica.predict(tensors, nullptr, ticket().of_average), batch_.outputs);
    }
    return last_bucket({});
  }

  void evaluate(const detail::BatchTensors& tensors) {
    if (ticket().opens) stream().run(ops::Zero{member_->scores});
    member_->replica->evaluate(tensors, member_->tallies, ticket().of_average);
    if (!member_->metrics) return;
    if (ticket().opens) member_->metrics->begin();
    member_->metrics->add(tensors.targets);
    if (ticket().closes) member_->metrics->finish(member_->metric_sums);
  }

  Bucket next_gradients() {
    detail::Replica& replica = *member_->replica;
    const detail::Layout& layout = replica.store().layout();
    const detail::Layout::Range& range = layout.buckets[buckets_sent_];
    const TensorView values = replica.backward_through(buckets_sent_++);
    Bucket next =
        buckets_sent_ == layout.buckets.size() ? last_bucket(values) : bucket(values, false);
    if (const auto trained = range.within(layout.trained()); trained.elements > 0) {
      next.gradients = values.slice(trained.offset - range.offset, {trained.elements});
    }
    return next;
  }

  Bucket bucket(const TensorView& values, bool is_last) {
    Bucket result{ticket(), values, span_.end(stream()), is_last};
    result.work.spans.push_back(std::move(span_));
    return result;
  }

  Bucket last_bucket(const TensorView& values) {
    if (ticket().phase != Phase::marker) member_->device->services().announce(std::nullopt);
    Bucket last = bucket(values, true);
    if (batch_.copy) last.work.spans.push_back(std::move(*batch_.copy));
    last.work.batch_arrived = batch_.arrived;
    last.work.memory = std::move(batch_.memory);
    last.work.outputs = batch_.outputs;
    return last;
  }

  const detail::ReplicaGroup* group_;
  detail::ReplicaGroup::Member* member_;
  DeviceBatch batch_;
  StreamSpan span_;
  std::size_t buckets_sent_ = 0;
};

// Each bucket goes to the back of the thread's queue, so the one before has its all-reduce issued
// first.
void post_next_bucket(detail::ReplicaGroup& group, int replica, Pass pass,
                      const Async<Bucket>& out) {
  const Ticket ticket = pass.ticket();
  group.post(replica, ticket, out, [&group, replica, pass = std::move(pass), out]() mutable {
    Bucket bucket = pass.advance();
    if (bucket.is_last) return out.finish(std::move(bucket));
    out.emit(std::move(bucket));
    post_next_bucket(group, replica, std::move(pass), out);
  });
}

/// A failure must abort the peers' collectives, but first lets the `earlier` tickets finish, since
/// a snapshot may be among them.
std::vector<Bucket> whole_pass(detail::ReplicaGroup& group, int replica, DeviceBatch batch,
                               const std::vector<EventPtr>& earlier) {
  try {
    Pass pass(group, replica, std::move(batch));
    std::vector<Bucket> buckets;
    while (buckets.empty() || !buckets.back().is_last) buckets.push_back(pass.advance());
    return buckets;
  } catch (const std::exception& error) {
    for (const EventPtr& event : earlier) {
      if (event) backend::wait_on_host(*event);
    }
    group.abort(group[replica].device->name() + " could not finish its pass: " + error.what());
    throw;
  }
}

void emit_side_by_side(std::vector<std::vector<Bucket>> by_replica,
                       const Async<std::vector<Bucket>>& out) {
  for (std::size_t i = 0; i < by_replica[0].size(); ++i) {
    std::vector<Bucket> same(by_replica.size());
    std::ranges::transform(by_replica, same.begin(), [&](auto& own) { return std::move(own[i]); });
    same[0].is_last ? out.finish(std::move(same)) : out.emit(std::move(same));
  }
}

}  // namespace

ForwardBackward::ForwardBackward(Replicas replicas, int replica)
    : DeviceStage(std::move(replicas)), replica_(replica) {
  if (replicas_.shares_statistics()) {
    throw GraphError("replicas that share their statistics need a JointForwardBackward");
  }
}

void ForwardBackward::start() const {
  replicas_.group().start();
}

void ForwardBackward::operator()(DeviceBatch batch, const Issued& /*before*/,
                                 const Async<Bucket>& out) const {
  detail::ReplicaGroup& group = replicas_.group();
  post_next_bucket(group, replica_, Pass(group, replica_, std::move(batch)), out);
}

JointForwardBackward::JointForwardBackward(Replicas replicas) : DeviceStage(std::move(replicas)) {
  if (!replicas_.shares_statistics()) {
    throw GraphError("replicas that share no statistics need a ForwardBackward each");
  }
}

void JointForwardBackward::start() const {
  replicas_.group().start();
}

void JointForwardBackward::operator()(std::vector<DeviceBatch> shares, const Issued& before,
                                      const Async<std::vector<Bucket>>& out) const {
  detail::ReplicaGroup& group = replicas_.group();
  const Ticket ticket = shares[0].share.ticket;
  // No bucket leaves before every pass is enqueued, so all devices queue the collectives alike.
  struct Joint {
    std::vector<DeviceBatch> shares;
    std::vector<std::vector<Bucket>> buckets;  // by replica
    std::vector<EventPtr> earlier;
    std::atomic<int> left;
  };
  const auto joint = std::make_shared<Joint>(
      std::move(shares), std::vector<std::vector<Bucket>>(group.size()), before.done, group.size());
  for (int replica = 0; replica < group.size(); ++replica) {
    group.post(replica, ticket, out, [&group, joint, replica, out] {
      joint->buckets[replica] =
          whole_pass(group, replica, std::move(joint->shares[replica]), joint->earlier);
      if (--joint->left == 0) emit_side_by_side(std::move(joint->buckets), out);
    });
  }
}

}  // namespace millrace
