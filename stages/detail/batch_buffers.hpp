#pragma once

#include <cstdint>
#include <vector>

#include <millrace/stages/batch.hpp>

namespace millrace::detail {

/// Room for the largest share, in pinned or in device memory.
class BatchBuffers {
 public:
  using Allocate = Tensor (Device::*)(const Shape&, DType);

  BatchBuffers(Device& device, Allocate allocate, const BatchShape& shape);

  /// These tensors' room, for the largest share.
  static std::int64_t bytes_for(const std::vector<TensorShape>& tensors, const ShareSizes& rows);
  static std::int64_t bytes_for(const BatchShape& shape);

  Batch view(const Share& share, std::shared_ptr<const void> memory) const;
  void zero(Stream& stream) const;

  /// Behind the last copy out of pinned buffers.
  EventPtr copied;

 private:
  struct Room {
    TensorShape of_sample;
    Tensor memory;
  };

  Named<Room> inputs_, targets_;
  Tensor keys_;
};

/// Keeps the batcher from refilling a `Batch::memory` before `copied`, even if the batch is dropped
/// sooner, as in a run that fails. It does nothing for other memory.
void refill_after(const std::shared_ptr<const void>& memory, EventPtr copied);

}  // namespace millrace::detail
