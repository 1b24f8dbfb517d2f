#include <algorithm>
#include <future>
#include <mutex>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/devices/backend/services.hpp>
#include <millrace/devices/backend/warm_up.hpp>
#include <millrace/stages/detail/model_room.hpp>
#include <millrace/stages/detail/replica_group.hpp>

namespace millrace::detail {
namespace {

BatchTensors rows_of(const BatchBuffers& buffers, std::int64_t rows, Phase phase) {
  const Batch batch = buffers.view({.ticket = {.phase = phase}, .rows = rows}, nullptr);
  return {batch.inputs, batch.targets, batch.keys};
}

}  // namespace

ReplicaGroup::ReplicaGroup(Devices devices, Training training, BatchShape shape)
    : training_(std::move(training)),
      shape_(std::move(shape)),
      tracker_(devices),
      members_(devices.size()) {
  if (devices.empty()) throw InputError("a model needs at least one device");
  if (shape_.rows.largest() == 0) throw InputError("there are no samples to run the model on");
  if (shape_.rows.remote != devices[0]->remote().count) {
    throw InputError(
        "the devices are of several ranks; set SamplerOptions::remote to their remote()");
  }
  training_.check();
  for (std::size_t i = 0; i < devices.size(); ++i) members_[i].device = std::move(devices[i]);
}

ReplicaGroup::~ReplicaGroup() {
  for (Member& member : members_) member.thread.reset();
  if (!has_started_) return;
  // Freeing memory on one GPU can wait for its peers, so all must be idle first.
  for (const Member& member : members_) {
    try {
      member.device->synchronize();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the run has reported it
    }
  }
}

void ReplicaGroup::check_room() const {
  if (has_started_) return;
  Devices devices;
  for (const Member& member : members_) devices.push_back(member.device);
  check_model_room(devices, training_, shape_);
}

void ReplicaGroup::start() {
  check_room();
  if (std::exchange(has_started_, true)) return;
  for (Member& member : members_) member.thread.emplace("issue " + member.device->name());
  {
    const Heartbeat::Listening while_initialising(tracker_.heartbeat());
    ModelState state;
    if (training_.initial) {
      state = std::exchange(*training_.initial, {.notes = training_.initial->notes});
    } else if (members_[0].device->kind() != DeviceKind::simulated) {  // which holds no values
      state.weights = training_.model.parameters.initial_weights(training_.seed);
    }
    on_each_member([&](Member& member) {
      member.device->services().adopt_thread();
      member.replica.emplace(member.device, training_, has_peers()).store().load(state);
    });
  }
  on_each_member([&](Member& member) { rehearse(member); });
  record();
}

void ReplicaGroup::on_each_member(const std::function<void(Member&)>& work) {
  std::vector<std::future<void>> results;
  results.reserve(members_.size());
  for (Member& member : members_) {
    results.push_back(member.thread->submit([&] {
      const ReplicaTracker::TaskScope scope(tracker_, static_cast<int>(&member - members_.data()),
                                            {});
      work(member);
    }));
  }
  for (const auto& result : results) result.wait();
  for (auto& result : results) result.get();
}

void ReplicaGroup::rehearse(Member& member) {
  Device& device = *member.device;
  Stream& stream = device.compute_stream();
  Replica& replica = *member.replica;
  const bool is_first = &member == members_.data();
  const backend::WarmUp warming_up;

  const BatchBuffers& zeros = member.batch.emplace(device, &Device::allocate, shape_);
  for (const Tensor& tensor : {zeros.inputs, zeros.targets, zeros.keys})
    stream.run(ops::Zero{tensor});
  const auto batch_of = [&](std::int64_t rows, Phase phase) { return rows_of(zeros, rows, phase); };
  using Part = backend::Section::Kind;
  const auto announce = [&](Part part, std::int64_t rows) {
    stream.record();  // a GPU shows progress only by its events
    device.services().announce(backend::Section{part, rows});
  };
  const auto predict = [&](std::int64_t rows) {
    announce(Part::evaluation, rows);
    const Shape outputs = replica.predict(batch_of(rows, Phase::predict)).shape;
    device.services().announce(std::nullopt);
    if (is_first) {
      outputs_per_sample_ = outputs.elements() / rows;
      output_columns_ = outputs[1];
    }
    return outputs;
  };

  // The largest tensors come first, so that the smaller ones fit the memory they leave behind.
  // Evaluation tends to have the largest, and holds few at a time.
  const ShareSizes& sizes = shape_.rows;
  if (!sizes.evaluate.empty()) {
    const bool counts_classes = shape_.target_type == DType::i32 && training_.model.vocabulary == 0;
    const std::int64_t sums = count_of_sums(training_.metrics);
    const Shape outputs = counts_classes || sums > 0 ? predict(sizes.evaluate[0]) : Shape{};
    const Shape tallies = Replica::totals_for(counts_classes ? outputs[1] : 0);
    member.scores = device.allocate({tallies[0] + sums}, DType::f64);
    member.tallies = member.scores.slice(0, tallies);
    stream.run(ops::Zero{member.scores});
    if (sums > 0) {
      member.metric_sums = member.scores.slice(tallies[0], {sums});
      member.metrics.emplace(device, training_, outputs, zeros.targets.rows(0, sizes.evaluate[0]));
      replica.keep_outputs_in(member.metrics->outputs());
    }
  }
  for (const std::int64_t rows : sizes.evaluate) {
    announce(Part::evaluation, rows);
    replica.evaluate(batch_of(rows, Phase::evaluate), member.tallies);
    device.services().announce(std::nullopt);
  }
  for (const std::int64_t rows : sizes.predict) predict(rows);
  for (const std::int64_t rows : sizes.train) {
    for (int micro_batch = 0; micro_batch < 2; ++micro_batch) {  // overwriting, then accumulating
      announce(Part::forward, rows);
      if (micro_batch == 0) replica.begin_step();
      replica.forward(batch_of(rows, Phase::train), nominal_count(rows));
      announce(Part::backward, rows);
      replica.backward();
      device.services().announce(std::nullopt);
    }
    // A step that has counted no sample changes no weight, statistic or optimizer state.
    stream.run(ops::Zero{replica.store().gradients()});
    const Layout& layout = replica.store().layout();
    for (std::size_t i = 0; i < layout.buckets.size(); ++i) replica.store().send(i);
    announce(Part::update, 0);
    for (std::size_t i = 0; i < layout.updates.size(); ++i) replica.update(i, 0, rows);
    device.services().announce(std::nullopt);
  }
  stream.synchronize();
  replica.meet_peers(is_first && device.remote().before == 0);
}

void ReplicaGroup::record() {
  std::once_flag warned;
  on_each_member([&](Member& member) {
    Device& device = *member.device;
    if (!training_.replays || !device.services().can_record()) return member.batch.reset();
    const auto batches = [&](const std::vector<std::int64_t>& sizes, Phase phase) {
      std::vector<BatchTensors> all(sizes.size());
      std::ranges::transform(sizes, all.begin(), [&](std::int64_t rows) {
        return rows_of(*member.batch, rows, phase);
      });
      return all;
    };
    try {
      member.replica->record(batches(shape_.rows.train, Phase::train),
                             batches(shape_.rows.evaluate, Phase::evaluate), member.tallies);
    } catch (const std::exception& error) {
      device.synchronize();  // throws if the fault is the device's
      std::call_once(warned, [&] {
        notice("warning: " + device.name() + " could not record its steps as CUDA graphs (" +
               error.what() + "). It launches each op instead, which may be slower; " +
               "--no-cuda-graphs skips the attempt.");
      });
    }
    device.compute_stream().synchronize();
  });
}

void ReplicaGroup::abort(const std::string& reason) {
  for (const Member& member : members_) member.device->abort(reason);
}

}  // namespace millrace::detail
