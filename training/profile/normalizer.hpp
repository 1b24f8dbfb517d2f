#pragma once

#include <vector>

#include <millrace/models/resnet.hpp>
#include <millrace/stages/batch.hpp>

namespace millrace::detail {

/// Copies batches to their devices and normalises them there, as a model's first step does.
class Normalizer {
 public:
  /// For at most `rows` images a share.
  Normalizer(Devices devices, const ImageInput& input, std::int64_t rows)
      : devices_(std::move(devices)), input_(input), rows_(rows), rooms_(devices_.size()) {}

  /// Enqueues the work on the compute stream. The result holds until the replica's next share.
  TensorView operator()(const Batch& batch) {
    Device& device = *devices_.at(batch.share.replica);
    Room& room = rooms_.at(batch.share.replica);
    if (room.pixels.data == nullptr) {
      const Shape shape = batch.inputs.shape.with(0, rows_);
      room = {device.allocate(shape, DType::u8), device.allocate({rows_}, DType::i64),
              device.allocate(shape, DType::f32)};
    }
    const auto used = [&](const Tensor& tensor) { return tensor.rows(0, batch.share.rows); };
    Stream& stream = device.compute_stream();
    stream.copy(batch.inputs, used(room.pixels));
    stream.copy(batch.keys, used(room.keys));
    stream.run(ops::NormalizeImages{used(room.pixels), used(room.values), input_.mean,
                                    input_.deviation, input_.erasing, used(room.keys)});
    return used(room.values);
  }

 private:
  struct Room {
    Tensor pixels, keys, values;
  };

  Devices devices_;
  ImageInput input_;
  std::int64_t rows_;
  std::vector<Room> rooms_;
};

}  // namespace millrace::detail
