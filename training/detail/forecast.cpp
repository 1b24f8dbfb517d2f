#include <algorithm>
#include <exception>
#include <utility>

#include <pthread.h>

#include <millrace/devices/gather_op.hpp>
#include <millrace/devices/ranks.hpp>
#include <millrace/pipeline/threads.hpp>
#include <millrace/stages/detail/replica_group.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/detail/forecast.hpp>
#include <millrace/training/options/quantities.hpp>
#include <millrace/training/options/settings.hpp>

namespace millrace::detail {
namespace {

/// The stacks of a run's threads, and the buffers of oneDNN's kernels, which reach 50M with
/// AVX-512.
std::int64_t reserved_bytes(const Devices& devices, int threads) {
  pthread_attr_t usual;
  pthread_attr_init(&usual);
  std::size_t stack = 0;
  pthread_attr_getstacksize(&usual, &stack);
  pthread_attr_destroy(&usual);
  constexpr int on_the_side = 4;  // metrics, checkpoint, the report and the watchdog
  const std::int64_t stacks =
      (threads > 0 ? threads : default_threads()) + (2 * std::ssize(devices)) + on_the_side;
  const std::int64_t kernels = devices[0]->kind() == DeviceKind::cpu ? 64 << 20 : 0;
  return (stacks * static_cast<std::int64_t>(stack)) + kernels;
}

MemoryRoom room_of(const Devices& devices, const simulated::Card& card, int threads) {
  const std::shared_ptr<Ranks>& ranks = devices[0]->remote().ranks;
  MemoryRoom room{.host = cpu::host_room(ranks ? ranks->size_on_host() : 1),
                  .kind = devices[0]->kind()};
  if (room.host.counts_untouched) room.reserved = reserved_bytes(devices, threads);
  if (room.kind == DeviceKind::simulated) {
    room.device = card.usable_bytes;
    room.device_name = card.name;
    return room;
  }
  for (const auto& device : devices) {
    const std::optional<std::int64_t> free = device->services().free_memory();
    if (!free) continue;
    const std::int64_t bytes = *free + device->services().forecast_scratch(false)->held();
    if (room.device && *room.device <= bytes) continue;
    room.device = bytes;
    room.device_name = device->name();
  }
  return room;
}

std::int64_t sample_bytes(const BatchShape& shape) {
  const ShareSizes one{.train = {1}};
  return BatchBuffers::bytes_for(shape.all_inputs(), one) +
         BatchBuffers::bytes_for(shape.all_targets(), one);
}

}  // namespace

std::int64_t MemoryRoom::on_host(const MemoryNeed& need) const {
  return kind == DeviceKind::simulated ? need.host_batches : need.host_bytes;
}

bool MemoryRoom::holds(const MemoryNeed& need) const {
  return need.device_bytes <= device.value_or(need.device_bytes) && on_host(need) <= host.bytes;
}

MemoryRoom MemoryRoom::with_margin() const {
  MemoryRoom less = *this;
  if (device) less.device = *device - (*device / 20);
  const std::int64_t spare = std::min<std::int64_t>(host.bytes / 4, 512 << 20);
  less.host.bytes -= (host.bytes / 10) + std::max(spare, reserved);
  return less;
}

Forecaster::Forecaster(const Run::State& run, const Replicas& replicas)
    : devices_(run.devices),
      training_(replicas.group().training()),
      shape_(replicas.group().shape()),
      sampling_(run.sampler.value().schedule().options()),
      samples_(run.data.parts.kept ? run.data.parts.kept->size() : 0),
      budget_(run.running.memory_budget > 0 ? run.running.memory_budget : default_memory_budget()),
      tunes_(run.running.tunes),
      card_(&simulated::Card::of(simulated_card(run.options).value_or(SimulatedCard::a100))),
      given_{.batch = sampling_.batch_size,
             .accumulate = sampling_.accumulate,
             .eval_batch = sampling_.evaluation_batch_size,
             .depth = shape_.depth,
             .real = training_.real,
             .reduce_type = training_.reduce_type,
             .tf32 = run.options.precision == "tf32"},
      room_(room_of(devices_, *card_, run.running.threads)) {
  training_.initial.reset();
  std::vector<std::int64_t> sets{samples_};
  if (run.foresees_evaluation) {
    foresee_evaluation(run);
  } else {
    for (const DatasetPtr& set : {run.data.parts.held_out, run.data.unseen}) {
      if (set) last_scored_.push_back({.size = set->size()});
    }
  }
  if (!run.options.data_on_device) return;
  for (const Evaluation& evaluation : sampling_.evaluations) {
    if (evaluation.dataset > 0 && !evaluation.of_average) sets.push_back(evaluation.size);
  }
  for (const std::int64_t size : sets) resident_ += size;
  most_resident_ = std::ranges::max(sets);
}

// As `RunData` would choose them, without opening --val-data.
void Forecaster::foresee_evaluation(const Run::State& run) {
  const RunData& data = run.data;
  const DatasetPtr given = data.val || !run.app->data.validates_on_test ? data.val : data.test;
  std::int64_t held_out = data.train->size() - samples_;
  if (!run.options.val_data.empty()) held_out = samples_;
  if (held_out == 0 && given) held_out = given->size();
  if (const std::int64_t most = train_eval_samples(run.options.train_eval); most > 0) {
    sampling_.evaluations.push_back({.dataset = 0, .size = samples_, .thinned_to = most});
  }
  if (held_out > 0) {
    sampling_.evaluations.push_back({.size = held_out});
    last_scored_.push_back({.size = held_out});
  }
  if (const DatasetPtr unseen = data.test ? data.test : data.val) {
    last_scored_.push_back({.size = unseen->size()});
  }
}

BatchShape Forecaster::shape_for(const Workload& workload, bool is_last_scoring) const {
  SamplerOptions sampling = sampling_;
  sampling.batch_size = workload.batch;
  sampling.accumulate = static_cast<int>(workload.accumulate);
  sampling.evaluation_batch_size = workload.eval_batch;
  if (!workload.evaluates) sampling.evaluations.clear();
  if (is_last_scoring) {
    sampling.epochs = 0;
    sampling.evaluations = last_scored_;
  }
  BatchShape shape = shape_;
  const std::int64_t samples = std::max(samples_, workload.fills_batch ? workload.batch : 0);
  shape.rows = RunSchedule(samples, std::move(sampling)).share_sizes();
  shape.depth = is_last_scoring ? 0 : workload.depth;
  return shape;
}

// As the `batch` stage asks for them, and the graph fits them to its budget.
std::int64_t Forecaster::pinned_batches(BatchShape shape) const {
  if (resident_ > 0 && !shape.rows.train.empty()) {
    shape = {{ops::Pick::words}, DType::i64, {}, DType::i32, shape.rows, shape.depth};
  }
  const std::int64_t each = std::ssize(devices_) * BatchBuffers::bytes_for(shape);
  const std::int64_t depth = shape.resolved_depth(room_.kind);
  if (shape.depth > 0) return depth * each;
  const std::int64_t affordable = 2 + (std::max<std::int64_t>(budget_ - (2 * each), 0) / 2 / each);
  return std::min(tunes_ ? 2 * depth : depth, affordable) * each;
}

Forecast Forecaster::of_graph(const Training& training, const BatchShape& shape, bool tf32,
                              backend::ScratchForecast& scratch) const {
  const bool is_cpu = room_.kind == DeviceKind::cpu;
  const bool trains = !shape.rows.train.empty();
  simulated::Tally tally;
  const auto dry = simulated::open_dry({card_, tf32, is_cpu}, scratch, tally);
  BatchShape of_one = shape;
  of_one.rows.remote += static_cast<int>(devices_.size()) - 1;
  dry->set_remote({.count = of_one.rows.remote});
  ReplicaGroup group({dry}, training, of_one);
  group.run_dry();

  const auto store = ParameterStore::sizes(training, group.has_peers());
  const std::int64_t batch = BatchBuffers::bytes_for(shape);
  const std::int64_t depth = shape.resolved_depth(room_.kind);
  // Captured graphs go on reading the warm-up's batch.
  const bool captures = training.replays && devices_[0]->services().can_record();
  Forecast need;
  need.model = store.all;
  need.activations = tally.tensors - store.all - batch;
  need.batches = (depth + (captures ? 1 : 0)) * batch;
  need.resident = trains ? resident_ * sample_bytes(shape) : 0;
  const std::int64_t tensors = need.model + need.activations + need.batches + need.resident;
  need.device_bytes = std::max(tensors + scratch.held(), tally.peak + need.resident);
  need.workspace = need.device_bytes - tensors;

  const std::int64_t replicas = std::ssize(devices_);
  const std::int64_t outputs =
      shape.rows.predict.empty() ? 0
                                 : 4 * depth * shape.rows.largest() * group.outputs().per_sample();
  const std::int64_t batches = pinned_batches(shape);
  need.host_batches = batches;
  need.snapshots = trains ? 2 * store.persistent : 0;
  // The weights go up a tensor at a time, before the snapshots are allocated.
  std::int64_t staging = 0;
  for (const auto& entry : training.model.parameters.entries()) {
    staging = std::max(staging, is_cpu ? 0 : 4 * replicas * entry.shape.elements());
  }
  need.host_bytes = std::max(need.snapshots, staging) + batches +
                    (replicas * (tally.pinned + outputs + (is_cpu ? need.device_bytes : 0)));
  if (need.resident > 0) {  // each set is staged whole, before the model is allocated
    need.host_bytes = std::max(need.host_bytes, batches + (most_resident_ * sample_bytes(shape)) +
                                                    (is_cpu ? replicas * need.resident : 0));
  }
  if (trains) need.pass_seconds = tally.passes.rbegin()->second.count();
  need.update_seconds = tally.update.count();
  return need;
}

std::optional<Forecast> Forecaster::of(const Workload& workload, std::string* why) const try {
  const auto scratch = devices_[0]->services().forecast_scratch(workload.tf32);
  Training training = training_;
  training.real = workload.real;
  training.reduce_type = workload.reduce_type;
  Forecast need = of_graph(training, shape_for(workload, false), workload.tf32, *scratch);
  const std::int64_t batch =
      workload.fills_batch ? workload.batch : std::min(workload.batch, samples_);
  need.pass_seconds *= static_cast<double>(std::min(workload.accumulate, batch));

  if (workload.evaluates && !last_scored_.empty()) {
    training.real = DType::f32;
    training.optimizer = Sgd{};
    training.average = nullptr;
    const Forecast last = of_graph(training, shape_for(workload, true), workload.tf32, *scratch);
    const MemoryNeed trained = need;
    if (last.device_bytes > need.device_bytes) static_cast<MemoryNeed&>(need) = last;
    need.snapshots = trained.snapshots;
    need.host_batches = std::max(trained.host_batches, last.host_batches);
    need.host_bytes = std::max(trained.host_bytes, last.host_bytes);
  }
  need.fits = room_.with_margin().holds(need);
  return need;
} catch (const std::exception& error) {
  if (why != nullptr) *why = error.what();
  return std::nullopt;
}

std::optional<Forecast> forecast(const Run::State& run, const TrainOptions& options) {
  if (!run.forecaster) return std::nullopt;
  // What the options leave alone stays as the app and its extensions made it.
  const TrainOptions& own = run.options;
  Workload workload = run.forecaster->given();
  if (options.batch_size != own.batch_size) workload.batch = options.batch_size.value();
  if (options.accumulate != own.accumulate) workload.accumulate = options.accumulate;
  if (options.eval_batch_size != own.eval_batch_size) {
    workload.eval_batch = options.eval_batch_size.value_or(0);
  }
  if (options.prefetch != own.prefetch) {
    workload.depth = static_cast<int>(options.prefetch.value_or(0));
  }
  if (options.precision != own.precision) {
    workload.real = real_type(options.precision);
    workload.tf32 = options.precision == "tf32";
  }
  if (options.reduce_precision != own.reduce_precision) {
    workload.reduce_type = real_type(options.reduce_precision);
  }
  return run.forecaster->of(workload);
}

}  // namespace millrace::detail
