#include <utility>

#include <millrace/stages/detail/batch_buffers.hpp>
#include <millrace/stages/detail/buffer_pool.hpp>
#include <millrace/stages/detail/crew.hpp>
#include <millrace/stages/detail/share_terms.hpp>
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
  stream.copy(batch.inputs, into.inputs);
  stream.copy(batch.targets, into.targets);
  stream.copy(batch.keys, into.keys);
}

}  // namespace

struct Prefetch::Ring : detail::BufferPool<Slot> {};

Prefetch::Prefetch(Replicas replicas, int replica)
    : replicas_(std::move(replicas)), replica_(replica), ring_(std::make_shared<Ring>()) {}

Terms Prefetch::terms() const {
  return detail::share_terms(replicas_.size(), replicas_.crew().shape().rows);
}

void Prefetch::check_room() const {
  if (replica_ == 0) replicas_.crew().check_room();
}

void Prefetch::start() {
  detail::Crew& crew = replicas_.crew();
  crew.start();
  Device& device = *crew[replica_].device;
  const ShareSizes& rows = crew.shape().rows;
  for (int i = 0; i < replicas_.depth(); ++i) {
    Slot slot{{device, &Device::allocate, crew.shape()}};
    if (!rows.predict.empty()) {
      slot.outputs =
          device.allocate_pinned({rows.largest(), crew.outputs_per_sample()}, DType::f32);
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
  const auto held = std::make_shared<Held>(std::move(batch.memory), ring_->take());
  DeviceBatch copy{held->slot->buffers.view(batch.share, held), nullptr, {}, arrived};
  if (batch.share.ticket.phase == Phase::predict) {
    copy.outputs = held->slot->outputs.rows(0, batch.share.rows);
  }

  detail::Crew& crew = replicas_.crew();
  Stream& stream = crew[replica_].device->copy_stream();
  crew.post(replica_, batch.share.ticket, out,
            [&stream, batch, copy = std::move(copy), out]() mutable {
              copy.copy = Stretch::begin(Stretch::Kind::copy, stream);
              bring(stream, batch, copy);
              copy.ready = copy.copy->end(stream);
              out.finish(std::move(copy));
            });
}

}  // namespace millrace
