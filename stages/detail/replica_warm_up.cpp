// The replica group's passes before the first step: the warm-up, and the capture of CUDA graphs.

#include <algorithm>
#include <mutex>

#include <millrace/base/notice.hpp>
#include <millrace/devices/backend/services.hpp>
#include <millrace/devices/backend/warm_up.hpp>
#include <millrace/stages/detail/replica_group.hpp>

namespace millrace::detail {
namespace {

BatchTensors rows_of(const BatchBuffers& buffers, std::int64_t rows, Phase phase) {
  const Batch batch = buffers.view({.ticket = {.phase = phase}, .rows = rows}, nullptr);
  return {batch.inputs, batch.targets, batch.keys};
}

}  // namespace

void ReplicaGroup::prepare_scores(Member& member, const OutputLayout& outputs) {
  Device& device = *member.device;
  const bool counts_classes = task_ == Task::classes && training_.model.vocabulary == 0;
  const Shape tallies = Replica::totals_for(counts_classes ? outputs.columns() : 0);
  const std::int64_t sums = count_of_sums(training_, task_, outputs);
  member.scores = device.allocate({tallies[0] + sums}, DType::f64);
  member.tallies = member.scores.slice(0, tallies);
  device.compute_stream().run(ops::Zero{member.scores});
  if (sums == 0) return;
  member.metric_sums = member.scores.slice(tallies[0], {sums});
  member.metrics.emplace(device, training_, outputs,
                         rows_of(*member.batch, shape_.rows.evaluate[0], Phase::evaluate).targets);
  member.replica->keep_outputs_in(member.metrics->outputs());
}

void ReplicaGroup::warm_up(Member& member) {
  Device& device = *member.device;
  Stream& stream = device.compute_stream();
  Replica& replica = *member.replica;
  const bool is_first = &member == members_.data();
  const backend::WarmUp warming_up;

  const BatchBuffers& zeros = member.batch.emplace(device, &Device::allocate, shape_);
  zeros.zero(stream);
  const auto batch_of = [&](std::int64_t rows, Phase phase) { return rows_of(zeros, rows, phase); };
  using Part = backend::Section::Kind;
  const auto announce = [&](Part part, std::int64_t rows) {
    stream.record();  // a GPU shows progress only by its events
    device.services().announce(backend::Section{part, rows});
  };
  const auto predict = [&](std::int64_t rows) {
    announce(Part::evaluation, rows);
    OutputLayout outputs;
    replica.predict(batch_of(rows, Phase::predict), &outputs);
    device.services().announce(std::nullopt);
    if (is_first) outputs_ = outputs;
    return outputs;
  };

  // The largest tensors come first, so that the smaller ones fit the memory they leave behind.
  // Evaluation tends to have the largest, and holds few at a time.
  const ShareSizes& sizes = shape_.rows;
  if (!sizes.evaluate.empty()) {
    const bool scores_outputs =
        !training_.metrics.empty() || (task_ != Task::values && training_.model.vocabulary == 0);
    prepare_scores(member, scores_outputs ? predict(sizes.evaluate[0]) : OutputLayout{});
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
  if (is_first) {
    columns_ = replica.columns();
    check_label_names();
  }
  replica.meet_peers(is_first && device.remote().before == 0);
}

void ReplicaGroup::run_dry() {
  Member& member = members_.front();
  member.replica.emplace(member.device, training_, has_peers());
  warm_up(member);
}

void ReplicaGroup::capture_graphs() {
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

}  // namespace millrace::detail
