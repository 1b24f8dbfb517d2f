#include <atomic>
#include <cstring>
#include <string>

#include <millrace/base/error.hpp>
#include <millrace/datasets/augment/boxes.hpp>
#include <millrace/datasets/fetch_ahead.hpp>
#include <millrace/devices/gather_op.hpp>
#include <millrace/devices/random.hpp>
#include <millrace/stages/detail/batch_buffers.hpp>
#include <millrace/stages/detail/sample_random.hpp>
#include <millrace/stages/resident_batch.hpp>

namespace millrace {
namespace {

using ops::Pick;

struct DeviceSet {
  Tensor inputs, targets;
};

/// What one device holds.
struct DeviceData {
  std::vector<DeviceSet> sets;
  /// One is enough, since the copy stream takes the batches in turn.
  Tensor picks;
};

BatchShape shape_of_picks(const BatchShape& shape) {
  return {{Pick::words}, DType::i64, {}, DType::i32, shape.rows, shape.depth};
}

/// As `input` and `target` describe it.
BatchShape of_lone_tensors(const BatchShape& shape) {
  if (shape.inputs.size() > 1 || shape.targets.size() > 1) {
    throw InputError("data on a device has one input and one target; use a Batcher for several");
  }
  const TensorShape input = shape.all_inputs()[0];
  const TensorShape target = shape.all_targets()[0];
  for (const TensorShape& one : {input, target}) {
    if (one.evaluation.value_or(one.shape) == one.shape) continue;
    throw InputError("data on a device must have one shape for training and evaluation");
  }
  return {input.shape, input.type, target.shape, target.type, shape.rows, shape.depth};
}

}  // namespace

struct ResidentBatcher::State {
  Devices devices;
  BatchShape shape;
  std::vector<DatasetPtr> datasets;
  std::optional<CropAndFlip> augmentation;
  Pack pack;
  std::vector<DeviceData> on_device;  // by replica
  std::atomic<std::int64_t> packed = 0;

  void upload(const Dataset& dataset);
  Pick pick(const Share& share, std::int64_t index) const;
  void gather(int replica, const DeviceSet& set, const Batch& into) const;
};

ResidentBatcher::ResidentBatcher(Devices devices, const BatchShape& shape,
                                 std::vector<DatasetPtr> datasets,
                                 std::optional<CropAndFlip> augmentation, Pack pack)
    : assembler_(devices, shape_of_picks(shape)),
      state_(std::make_shared<State>(std::move(devices), of_lone_tensors(shape),
                                     std::move(datasets), augmentation, std::move(pack))) {
  if (!augmentation) return;
  if (const Shape& input = state_->shape.input; input.rank() != 3 || input[0] != input[1]) {
    throw InputError("only square images can be cropped on a device, not " + to_string(input));
  }
  if (augmentation->reflects && augmentation->padding >= state_->shape.input[0]) {
    throw InputError("on a device, reflected padding must be less than the image's side");
  }
  if (!(augmentation->flip >= 0 && augmentation->flip <= 1)) {
    throw InputError("the probability of a flip must be from 0 to 1");
  }
}

void ResidentBatcher::State::upload(const Dataset& dataset) {
  const std::int64_t size = dataset.size();
  if (size > INT32_MAX) throw InputError("a device holds a data set of under 2^31 samples");
  const Shape images = shape.input.rank() == 3 ? shape.input : Shape{1, 1, shape.input.elements()};
  TensorView inputs{nullptr, images.batched(size), shape.input_type};
  TensorView targets{nullptr, shape.target.batched(size), shape.target_type};
  std::vector<std::byte> input_bytes(inputs.bytes());
  std::vector<std::byte> target_bytes(targets.bytes());
  inputs.data = input_bytes.data();
  targets.data = target_bytes.data();
  FetchAhead blocks = FetchAhead::in_order(dataset);
  for (std::int64_t index = 0; index < size; ++index) {
    blocks.advance(1);
    try {
      pack(dataset.get(index), inputs.slice(index * images.elements(), shape.input),
           targets.slice(index * shape.target.elements(), shape.target));
      ++packed;
    } catch (...) {
      throw ItemError("sample " + std::to_string(index), std::current_exception());
    }
  }
  for (std::size_t replica = 0; replica < devices.size(); ++replica) {
    Device& device = *devices[replica];
    DeviceSet& set = on_device[replica].sets.back();
    set = {device.allocate(inputs.shape, inputs.type),
           device.allocate(targets.shape, targets.type)};
    device.upload(inputs.data, set.inputs);
    device.upload(targets.data, set.targets);
  }
}

Pick ResidentBatcher::State::pick(const Share& share, std::int64_t index) const {
  const std::vector<DeviceSet>& sets = on_device[0].sets;
  const int which = share.ticket.dataset;
  if (which < 0 || which >= std::ssize(sets) || !sets[which].inputs || index < 0 ||
      index >= sets[which].inputs.shape[0]) {
    throw Error("data set " + std::to_string(which) +
                " is missing, or smaller than the sampler was told");
  }
  const Random own = Random(share.random_key).fork(index);
  Pick result{.key = own.key(), .sample = static_cast<std::int32_t>(index)};
  if (!augmentation || share.ticket.phase != Phase::train) return result;
  Random random = own.fork(detail::transforms_site);
  const auto side = static_cast<int>(shape.input[0]);
  const Box box = detail::box_of(RandomCrop{side, augmentation->padding}, {side, side}, random);
  result.top = box.top;
  result.left = box.left;
  const auto& alternating = augmentation->alternating_flip;
  const bool alternates = alternating && alternating->mirrors(index, share.ticket.epoch);
  result.is_flipped = (random.uniform() < augmentation->flip) != alternates ? 1 : 0;
  result.reflects = augmentation->reflects ? 1 : 0;
  return result;
}

void ResidentBatcher::State::gather(int replica, const DeviceSet& set, const Batch& into) const {
  devices[replica]->copy_stream().run(ops::Gather{on_device[replica].picks.rows(0, into.share.rows),
                                                  set.inputs, set.targets, into.inputs,
                                                  into.targets, into.keys});
}

void ResidentBatcher::start() {
  State& state = *state_;
  assembler_.start();
  state.on_device.resize(state.devices.size());
  for (const DatasetPtr& dataset : state.datasets) {
    for (DeviceData& data : state.on_device) data.sets.emplace_back();
    if (dataset && dataset->size() > 0) state.upload(*dataset);
  }
  for (int replica = 0; replica < std::ssize(state.devices); ++replica) {
    Device& device = *state.devices[replica];
    DeviceData& data = state.on_device[replica];
    data.picks = device.allocate({state.shape.rows.largest(), Pick::words}, DType::i64);
    // A kernel's first launch must not meet a collective.
    const detail::BatchBuffers warm_up(device, &Device::allocate, state.shape);
    device.copy_stream().run(ops::Zero{data.picks});
    for (const DeviceSet& set : data.sets) {
      if (set.inputs) state.gather(replica, set, warm_up.view({.rows = 1}, nullptr));
    }
    device.copy_stream().synchronize();
  }
}

std::int64_t ResidentBatcher::progress() const {
  return state_->packed;
}

std::optional<Batch> ResidentBatcher::operator()(const Samples<std::int64_t>& chunk) {
  std::optional<Batch> batch =
      assembler_.add(chunk.header, chunk.ids, chunk.samples.size(),
                     [&](std::size_t i, const TensorView& input, const TensorView& /*target*/) {
                       const Pick pick = state_->pick(chunk.header.share, chunk.samples[i]);
                       std::memcpy(input.data, &pick, sizeof pick);
                     });
  if (!batch) return batch;
  batch->gather = [state = state_](const Batch& picks, const Batch& into) {
    const Share& share = picks.share;
    const DeviceData& data = state->on_device[share.replica];
    state->devices[share.replica]->copy_stream().copy(picks.inputs, data.picks.rows(0, share.rows));
    state->gather(share.replica, data.sets[share.ticket.dataset], into);
  };
  return batch;
}

}  // namespace millrace
