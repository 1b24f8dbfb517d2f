#include <algorithm>
#include <utility>

#include <millrace/stages/detail/batch_buffers.hpp>

namespace millrace::detail {
namespace {

std::int64_t elements_of_share(const TensorShape& tensor, const ShareSizes& rows) {
  const std::int64_t trained = ShareSizes{.train = rows.train}.largest();
  const std::int64_t others = ShareSizes{{}, rows.evaluate, rows.predict}.largest();
  return std::max(trained * tensor.shape.elements(),
                  others * tensor.evaluation.value_or(tensor.shape).elements());
}

}  // namespace

BatchBuffers::BatchBuffers(Device& device, Allocate allocate, const BatchShape& shape) {
  const auto make = [&](Named<Room>& rooms, const std::vector<TensorShape>& tensors) {
    for (const TensorShape& one : tensors) {
      rooms.add(one.name,
                {one, (device.*allocate)({elements_of_share(one, shape.rows)}, one.type)});
    }
  };
  make(inputs_, shape.all_inputs());
  make(targets_, shape.all_targets());
  keys_ = (device.*allocate)({shape.rows.largest()}, DType::i64);
}

std::int64_t BatchBuffers::bytes_for(const std::vector<TensorShape>& tensors,
                                     const ShareSizes& rows) {
  std::int64_t bytes = 0;
  for (const TensorShape& one : tensors) {
    bytes += elements_of_share(one, rows) * static_cast<std::int64_t>(size_of(one.type));
  }
  return bytes;
}

std::int64_t BatchBuffers::bytes_for(const BatchShape& shape) {
  return bytes_for(shape.all_inputs(), shape.rows) + bytes_for(shape.all_targets(), shape.rows) +
         bytes_for({{"keys", {}, DType::i64}}, shape.rows);
}

Batch BatchBuffers::view(const Share& share, std::shared_ptr<const void> memory) const {
  const auto used = [&](const Room& room) {
    const TensorShape& one = room.of_sample;
    const bool trains = share.ticket.phase == Phase::train;
    const Shape shape = trains ? one.shape : one.evaluation.value_or(one.shape);
    return room.memory.slice(0, shape.batched(share.rows));
  };
  return {share, inputs_.map<TensorView>(used), targets_.map<TensorView>(used),
          keys_.rows(0, share.rows), std::move(memory)};
}

void BatchBuffers::zero(Stream& stream) const {
  for (const Named<Room>* rooms : {&inputs_, &targets_}) {
    for (std::size_t i = 0; i < rooms->size(); ++i) stream.run(ops::Zero{rooms->at(i).memory});
  }
  stream.run(ops::Zero{keys_});
}

}  // namespace millrace::detail
