#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <millrace/datasets/samples.hpp>
#include <millrace/devices/device.hpp>
#include <millrace/pipeline/stage.hpp>
#include <millrace/stages/batch_row.hpp>
#include <millrace/stages/sample.hpp>

namespace millrace {

/// What batches look like. It lets every buffer and plan be made before the first step.
struct BatchShape {
  /// Of one sample. These four describe the tensors "input" and "target".
  Shape input;
  DType input_type = DType::u8;
  /// i32 for classes; f32 for values, and for the probabilities of classes or labels.
  Shape target;
  DType target_type = DType::i32;
  ShareSizes rows;
  /// Batches on their way to each device at once, which is how far the host runs ahead of it. With
  /// 0 that is from 4 to 32, more for smaller batches, and the tuner may let as many again wait in
  /// pinned memory.
  int depth = 0;
  /// Of one sample in evaluation and prediction, where that differs from `input`.
  std::optional<Shape> evaluation_input;
  /// Named tensors, in place of `input` or of `target`. Scores are about the first target.
  std::vector<TensorShape> inputs, targets;

  /// However they were described. These throw `InputError` if that was in both ways.
  std::vector<TensorShape> all_inputs() const;
  std::vector<TensorShape> all_targets() const;
  /// With 0 resolved.
  int resolved_depth(DeviceKind kind) const;
};

BatchShape image_batches(int height, int width, int channels, ShareSizes rows = {});
BatchShape row_batches(std::int64_t features, ShareSizes rows = {});

/// One replica's share of a ticket. An empty share has no tensors.
struct Batch {
  Share share;
  NamedTensors inputs;   // each [rows, ...]
  NamedTensors targets;  // each [rows, ...]
  TensorView keys;       // i64 [rows]: each sample's random key
  /// The pooled memory behind the views, which is reused once nothing holds it.
  std::shared_ptr<const void> memory;
  /// Only from a `ResidentBatcher`: the tensors hold indices, and this makes the batch of them on
  /// the copy stream.
  std::function<void(const Batch& indices, const Batch& into)> gather;

  std::optional<std::int64_t> save_point() const { return share.ticket.save_point(); }
};

/// Writes a sample into its row of a batch. Overload it for a sample type of your own; for
/// named tensors, as `pack_sample(const Own&, BatchRow& inputs, BatchRow& targets)`.
void pack_sample(const Image& image, const TensorView& input, const TensorView& target);
void pack_sample(const Row& row, const TensorView& input, const TensorView& target);
/// For a record that needs no decoding: its bytes are the input, and its label is the i32 target.
void pack_sample(const Record& record, const TensorView& input, const TensorView& target);

namespace detail {

/// `Batcher` without its sample type.
class BatchAssembler {
 public:
  using Pack = std::function<void(std::size_t sample, BatchRow& inputs, BatchRow& targets)>;

  BatchAssembler(Devices devices, BatchShape shape);

  SizeConstraints constraints() const;
  Buffers& buffers();
  void start();
  bool admit(const ChunkPlace& place);
  std::optional<Batch> add(const ChunkPlace& place, std::span<const std::int64_t> ids,
                           std::size_t samples, const Pack& pack);

 private:
  struct State;

  void fill(const Batch& batch, std::int64_t first_row, std::span<const std::int64_t> ids,
            const Pack& pack) const;

  std::shared_ptr<State> state_;
};

}  // namespace detail

/// The `batch` stage: fills each share's pinned buffer from its chunks, in parallel.
template <class Sample>
class Batcher {
 public:
  Batcher(Devices devices, BatchShape shape) : assembler_(std::move(devices), std::move(shape)) {}

  static StageOptions options() { return parallel; }
  SizeConstraints constraints() const { return assembler_.constraints(); }
  Buffers& buffers() { return assembler_.buffers(); }
  void start() { assembler_.start(); }
  bool admit(const Samples<Sample>& chunk) { return assembler_.admit(chunk.header); }

  std::optional<Batch> operator()(const Samples<Sample>& chunk) {
    return assembler_.add(chunk.header, chunk.ids, chunk.samples.size(),
                          [&](std::size_t i, BatchRow& inputs, BatchRow& targets) {
                            pack_sample(chunk.samples[i], inputs, targets);
                          });
  }

 private:
  detail::BatchAssembler assembler_;
};

}  // namespace millrace
