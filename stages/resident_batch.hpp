#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/stages/alternating_flip.hpp>
#include <millrace/stages/batch.hpp>

namespace millrace {

/// For training images: what `RandomCrop` to their own size and then `Flip` would do in a
/// `DecodeAugment`, bit for bit.
struct CropAndFlip {
  int padding = 0;
  double flip = 0;
  /// `PaddingMode::reflect`, in place of black. The padding must then be less than the side.
  bool reflects = false;
  std::optional<AlternatingFlip> alternating_flip;
};

/// The `batch` stage for data that fits each device's memory. It follows `sample` directly, and
/// gives the batches that `read`, `decode` and a `Batcher` would. Each sample is decoded and
/// uploaded once, before the first step. From then on only indices travel, and `prefetch` has the
/// device gather the batch.
class ResidentBatcher {
 public:
  /// `datasets` are as for a `Reader`. `decode` turns a `Record` into a sample that `pack_sample`
  /// takes, and must always give the same one.
  template <class Decode>
  ResidentBatcher(Devices devices, const BatchShape& shape, std::vector<DatasetPtr> datasets,
                  const Decode& decode, std::optional<CropAndFlip> augmentation = std::nullopt)
      : ResidentBatcher(
            std::move(devices), shape, std::move(datasets), augmentation,
            Pack([decode](const Record& record, const TensorView& input, const TensorView& target) {
              pack_sample(decode(record), input, target);
            })) {}

  static StageOptions options() { return parallel; }
  Buffers& buffers() { return assembler_.buffers(); }
  SizeConstraints constraints() const { return assembler_.constraints(); }
  void start();
  std::int64_t progress() const;
  bool admit(const Samples<std::int64_t>& chunk) { return assembler_.admit(chunk.header); }
  std::optional<Batch> operator()(const Samples<std::int64_t>& chunk);

 private:
  using Pack = std::function<void(const Record&, const TensorView&, const TensorView&)>;
  struct State;

  ResidentBatcher(Devices devices, const BatchShape& shape, std::vector<DatasetPtr> datasets,
                  std::optional<CropAndFlip> augmentation, Pack pack);

  detail::BatchAssembler assembler_;
  std::shared_ptr<State> state_;
};

}  // namespace millrace
