#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/services.hpp>
#include <millrace/stages/detail/buffer_pool.hpp>
#include <millrace/stages/detail/replica_group.hpp>
#include <millrace/stages/optimizer_step.hpp>

namespace millrace {
namespace {

using Pool = detail::BufferPool<Tensor>;

void fill(Pool& pool, int count, Device& device, const TensorView& like) {
  for (int i = 0; i < count; ++i) pool.add(device.allocate_pinned(like.shape, like.type));
}

Tensor take(Pool& pool) {
  const std::shared_ptr<Tensor> buffer = pool.take();
  return {*buffer, buffer};
}

Progress progress_of(const Ticket& ticket) {
  return {ticket.position.steps, ticket.epoch, ticket.total_steps, ticket.total_epochs};
}

double average_weight_of(const Ticket& ticket, const Averaging& average) {
  const double weight = average ? average(progress_of(ticket)) : 0;
  if (weight >= 0 && weight <= 1) return weight;
  throw Error(fmt::format("Training::average gave step {} the weight {}, which is not from 0 to 1",
                          ticket.position.steps, weight));
}

double learning_rate_of(const Ticket& ticket, const Schedule& schedule, double base_rate) {
  const double rate = schedule(base_rate, progress_of(ticket));
  if (std::isfinite(rate) && rate >= 0) return rate;
  throw Error(fmt::format("the schedule gave step {} the rate {}", ticket.position.steps, rate));
}

void set_rates(Issued& issued, const Training& training, const detail::Layout& layout) {
  const double main = training.optimizer.lr;
  issued.learning_rate = learning_rate_of(issued.ticket, training.schedule, main);
  if (std::ranges::none_of(layout.groups, &detail::Layout::Group::has_own_state)) return;
  for (const detail::Layout::Group& group : layout.groups) {
    const double own = group.optimizer->lr;
    const Schedule& schedule =
        group.own_schedule != nullptr ? *group.own_schedule : training.schedule;
    // In proportion, since a floor or a fixed rate in the run's schedule is meant for the main one.
    issued.group_rates.push_back(group.own_schedule == nullptr && main > 0
                                     ? issued.learning_rate * (own / main)
                                     : learning_rate_of(issued.ticket, schedule, own));
  }
}

void run_own_update(const OptimizerStep::Update& own, detail::ReplicaGroup& group, int replica,
                    const Issued& issued) {
  detail::ParameterStore& store = group[replica].replica->store();
  const detail::Layout& layout = store.layout();
  ReplicaUpdate update{replica, issued.ticket, &group[replica].device->compute_stream(),
                       store.update_state()};
  for (int i = 0; const auto& entry : group.training().model.parameters.entries()) {
    const detail::Layout::Place& place = layout.places[i];
    update.parameters.push_back({entry.name, store.wide_weights({i++}),
                                 place.learns() ? place.in(store.gradients()) : TensorView{}});
  }
  update.run_optimizer = [&] {
    for (std::size_t part = 0; part < layout.updates.size(); ++part) store.run_optimizer(part);
  };
  for (std::size_t part = 0; part < layout.updates.size(); ++part) store.receive(part);
  store.decide(issued.learning_rate, group.nominal_count(issued.ticket.samples),
               issued.group_rates);
  store.blend_statistics();
  own(update);
  store.round_weights();
}

}  // namespace

struct OptimizerStep::State {
  Update own_update;
  bool snapshots_each_epoch = false;
  Pool update_states, scores, snapshots;
  /// The next update must not change the weights before this. Only the first replica's thread uses
  /// it.
  EventPtr snapshot_taken;
  /// By replica, of the ticket's buckets so far.
  std::vector<std::vector<StreamSpan>> spans;
  /// By replica, when each bucket of the step under way is summed.
  std::vector<std::vector<EventPtr>> summed;

  /// Where the ticket's copy for the host goes; null if it has none.
  Pool* pool_for(const Ticket& ticket) {
    if (ticket.phase == Phase::train && ticket.closes) return &update_states;
    if (ticket.phase == Phase::evaluate && ticket.closes) return &scores;
    const bool may_be_best = ticket.ends_epoch && snapshots_each_epoch;
    return ticket.saves || ticket.shows_weights || may_be_best ? &snapshots : nullptr;
  }

  void issue(detail::ReplicaGroup& group, int replica, Issued& issued);
  void update(detail::ReplicaGroup& group, int replica, Issued& issued);
};

OptimizerStep::OptimizerStep(Replicas replicas, Update update)
    : DeviceStage(std::move(replicas)), state_(std::make_shared<State>(std::move(update))) {}

void OptimizerStep::start() {
  detail::ReplicaGroup& group = replicas_.group();
  group.start();
  state_->snapshots_each_epoch = group.snapshots_each_epoch();
  const detail::ReplicaGroup::Member& first = group[0];
  const detail::ParameterStore& store = first.replica->store();
  // One snapshot is being written while the next is taken; a third waits for the disk.
  constexpr int snapshots = 2;
  fill(state_->update_states, replicas_.depth(), *first.device, store.update_state());
  fill(state_->scores, 2, *first.device, first.scores);
  if (!group.shape().rows.train.empty()) {
    fill(state_->snapshots, snapshots, *first.device, store.persistent());
  }
}

bool OptimizerStep::admit(const std::vector<Bucket>& buckets) const {
  const Pool* pool = state_->pool_for(buckets[0].ticket);
  return !buckets[0].is_last || pool == nullptr || pool->has_free();
}

void OptimizerStep::operator()(std::vector<Bucket> buckets, const Async<Issued>& out) {
  state_->spans.resize(buckets.size());
  state_->summed.resize(buckets.size());
  const bool is_step = state_->pool_for(buckets[0].ticket) == &state_->update_states;
  for (std::size_t i = 0; i < buckets.size(); ++i) {
    std::ranges::move(buckets[i].work.spans, std::back_inserter(state_->spans[i]));
    if (is_step) state_->summed[i].push_back(buckets[i].ready);
  }
  // An update among backward's ops would make those wait for its all-reduce, and could change
  // weights that they still read.
  if (!buckets[0].is_last) {
    out.finish();
    return;
  }
  detail::ReplicaGroup& group = replicas_.group();
  const Ticket ticket = buckets[0].ticket;
  Issued issued{ticket};
  for (Bucket& bucket : buckets) {
    bucket.work.spans = std::exchange(state_->spans[issued.work.size()], {});
    issued.work.push_back(std::move(bucket.work));
    issued.done.push_back(std::move(bucket.ready));
  }
  Pool* pool = state_->pool_for(ticket);
  if (pool == nullptr) {
    out.finish(std::move(issued));
    return;
  }
  if (is_step) {
    set_rates(issued, group.training(), group[0].replica->store().layout());
    issued.average_weight = average_weight_of(ticket, group.training().average);
    issued.update_state = take(*pool);
  } else {
    (pool == &state_->scores ? issued.scores : issued.snapshot) = take(*pool);
  }
  replicas_.issue(
      ticket, std::move(issued), out,
      [&group, state = state_](int replica, Issued& all) { state->issue(group, replica, all); });
}

void OptimizerStep::State::issue(detail::ReplicaGroup& group, int replica, Issued& issued) {
  if (issued.update_state) return update(group, replica, issued);
  detail::ReplicaGroup::Member& member = group[replica];
  detail::ParameterStore& store = member.replica->store();
  const bool reports = replica == 0;
  EventPtr& done = issued.done[replica];
  std::vector<StreamSpan>& timed = issued.work[replica].spans;

  if (issued.snapshot) {
    if (!reports) return;
    // It overlaps the next forward pass, which only reads the weights. On the copy stream it would
    // hold that pass's batch up, which is still better than holding up its batch norms.
    Stream& stream = group.shares_statistics() ? member.device->copy_stream()
                                               : member.device->communication_stream();
    stream.wait(*done);
    timed.push_back(StreamSpan::begin(StreamSpan::Kind::snapshot, stream));
    stream.copy(store.persistent(), issued.snapshot);
    done = snapshot_taken = timed.back().end(stream);
    return;
  }

  Stream& stream = member.device->compute_stream();
  stream.wait(*done);
  if (reports) stream.copy(member.scores, issued.scores);
  done = stream.record();
}

void OptimizerStep::State::update(detail::ReplicaGroup& group, int replica, Issued& issued) {
  detail::Replica& model = *group[replica].replica;
  const detail::Layout& layout = model.store().layout();
  Stream& stream = group[replica].device->compute_stream();
  backend::Services& services = group[replica].device->services();
  const std::vector<EventPtr> sums = std::exchange(summed[replica], {});
  if (sums.size() != layout.buckets.size()) {
    throw Error(
        fmt::format("{} of a step's {} buckets arrived; a stage must pass on each one, once",
                    sums.size(), layout.buckets.size()));
  }

  const bool reports = replica == 0;
  if (reports && snapshot_taken) stream.wait(*std::exchange(snapshot_taken, nullptr));
  std::size_t awaited = 0;
  const std::size_t parts = own_update ? 1 : layout.updates.size();
  for (std::size_t part = 0; part < parts; ++part) {
    const std::size_t needed = own_update ? sums.size() : layout.updates[part].buckets;
    while (awaited < needed) stream.wait(*sums[awaited++]);
    StreamSpan span = StreamSpan::begin(StreamSpan::Kind::update, stream);
    if (part == 0) services.announce(backend::Section{backend::Section::Kind::update});
    if (own_update) {
      run_own_update(own_update, group, replica, issued);
    } else {
      model.update(part, issued.learning_rate, group.nominal_count(issued.ticket.samples),
                   issued.group_rates);
    }
    if (part + 1 == parts) {
      if (issued.average_weight > 0) model.store().update_average(issued.average_weight);
      services.announce(std::nullopt);
      if (reports) stream.copy(model.store().update_state(), issued.update_state);
    }
    issued.done[replica] = span.end(stream);
    issued.work[replica].spans.push_back(std::move(span));
  }
}

}  // namespace millrace
