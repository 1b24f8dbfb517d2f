#include <utility>

#include <millrace/stages/detail/batch_buffers.hpp>
#include <millrace/stages/detail/buffer_pool.hpp>
#include <millrace/stages/detail/replica_group.hpp>
#include <millrace/stages/detail/share_constraints.hpp>
#include <millrace/stages/prefetch.hpp>

namespace millrace {
namespace {

struct Slot {
  detail::BatchBuffers buffers;
  Tensor outputs;
};

/// Both ends of a copy stay taken until the device is done with the batch.
struct Held {
  std::shared_ptr<const void> pinned;
  std::shared_ptr<Slot> slot;
};

void bring(Stream& stream, const Batch& batch, const Batch& into) {
  if (batch.gather) return batch.gather(batch, into);
  detail::copy_batch(stream, {batch.inputs, batch.targets, batch.keys},
                     {into.inputs, into.targets, into.keys});
}

}  // namespace

struct Prefetch::Ring : detail::BufferPool<Slot> {};

Prefetch::Prefetch(Replicas replicas, int replica)
    : DeviceStage(std::move(replicas)), replica_(replica), ring_(std::make_shared<Ring>()) {}

SizeConstraints Prefetch::constraints() const {
  return detail::share_constraints(replicas_.size(), replicas_.group().shape().rows);
}

void Prefetch::check_room() const {
  if (replica_ == 0) replicas_.group().check_room();
}

void Prefetch::start() {
  detail::ReplicaGroup& group = replicas_.group();
  group.start();
  Device& device = *group[replica_].device;
  const ShareSizes& rows = group.shape().rows;
  for (int i = 0; i < replicas_.depth(); ++i) {
    Slot slot{{device, &Device::allocate, group.shape()}};
    if (!rows.predict.empty()) {
      slot.outputs =
          device.allocate_pinned({rows.largest(), group.outputs().per_sample()}, DType::f32);
    }
    ring_->add(std::move(slot));
  }
}

bool Prefetch::admit(const Batch& batch) const {
  return batch.share.rows == 0 || ring_->has_free();
}

void Prefetch::operator()(Batch batch, const Async<DeviceBatch>& out) {
  const HostClock::time_point arrived = HostClock::now();
  if (batch.share.rows == 0) {
    out.finish({std::move(batch), nullptr, {}, arrived});
    return;
  }
  if (!batch.gather && batch.share.ticket.phase != Phase::predict) {
    replicas_.group().check_targets(batch.targets);
  }
  // That slot was free when the batch was admitted. One that a failure has dropped since may still
  // be computed on.
  const auto held =
      std::make_shared<Held>(std::move(batch.memory), ring_->take(detail::Reuse::earliest));
  DeviceBatch copy{held->slot->buffers.view(batch.share, held), nullptr, {}, arrived};
  if (batch.share.ticket.phase == Phase::predict) {
    copy.outputs = held->slot->outputs.rows(0, batch.share.rows);
  }

  detail::ReplicaGroup& group = replicas_.group();
  Stream& stream = group[replica_].device->copy_stream();
  group.post(replica_, batch.share.ticket, out,
             [&stream, batch, copy = std::move(copy), pinned = &held->pinned, out]() mutable {
               copy.copy = StreamSpan::begin(StreamSpan::Kind::copy, stream);
               bring(stream, batch, copy);
               copy.ready = copy.copy->end(stream);
               detail::refill_after(*pinned, copy.ready);
               out.finish(std::move(copy));
             });
}

}  // namespace millrace
