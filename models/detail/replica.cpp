#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/layer_parts.hpp>
#include <millrace/models/detail/loss_parts.hpp>
#include <millrace/models/detail/replica.hpp>
#include <millrace/models/layers.hpp>

namespace millrace::detail {
namespace {

constexpr int top_classes = 5;

bool are_alike(const NamedTensors& one, const NamedTensors& other) {
  bool is_same = one.size() == other.size();
  for (std::size_t i = 0; is_same && i < one.size(); ++i) {
    is_same = one.at(i).shape == other.at(i).shape && one.at(i).type == other.at(i).type;
  }
  return is_same;
}

void copy_tensors(Stream& stream, const NamedTensors& from, const NamedTensors& to) {
  for (std::size_t i = 0; i < to.size(); ++i) {
    const TensorView& source = from.size() + to.size() == 2 ? from : from[to.name(i)];
    if (source.elements() != to.at(i).elements() || source.type != to.at(i).type) {
      throw Error(fmt::format("the batch's '{}' is {}, where the BatchShape has {}", to.name(i),
                              to_string(source), to_string(to.at(i))));
    }
    stream.copy(source, to.at(i));
  }
}

NamedValues as_values(const NamedTensors& tensors) {
  return tensors.map<Value>([](const TensorView& view) { return Value{Tensor(view, nullptr)}; });
}

}  // namespace

void copy_batch(Stream& stream, const BatchTensors& from, const BatchTensors& to) {
  copy_tensors(stream, from.inputs, to.inputs);
  copy_tensors(stream, from.targets, to.targets);
  stream.copy(from.keys, to.keys);
}

Replica::Replica(const std::shared_ptr<Device>& device, const Training& training, bool has_peers)
    : device_(device.get()),
      training_(&training),
      store_(device, training, has_peers),
      tape_(device, store_, training.real, has_peers && training.shares_statistics),
      gradient_scale_(device->allocate({1}, DType::f32)) {}

void Replica::meet_peers(bool is_first) {
  tape_.meet_peers();
  is_first_ = is_first;
}

void Replica::record(const std::vector<BatchTensors>& trained,
                     const std::vector<BatchTensors>& evaluated, const TensorView& totals) {
  const auto capture = [&](const std::function<void()>& work) {
    return CapturedGraph(device_->services(), tape_, work);
  };
  tape_.stream().run(ops::Zero{gradient_scale_});
  set_gradient_scale(1);  // loads its kernel

  std::vector<RecordedPass> passes;
  for (const BatchTensors& batch : trained) {
    for (const Role role : {Role::opens_step, Role::accumulates}) {
      passes.push_back({role, batch, store_.totals(),
                        capture([&] { run_forward(role, batch, 1, gradient_scale_); })});
      for (std::size_t bucket = 0; bucket < store_.layout().buckets.size(); ++bucket) {
        passes.back().backward.push_back(capture([&] { run_backward(bucket); }));
      }
    }
  }
  for (const BatchTensors& batch : evaluated) {
    for (const Role role : {Role::evaluates_average, Role::evaluates}) {
      if (role == Role::evaluates_average && !training_->average) continue;
      store_.show_average(role == Role::evaluates_average);
      passes.push_back({role, batch, totals, capture([&] { run_evaluation(batch, totals); })});
    }
  }
  std::vector<CapturedGraph> updates;
  const std::size_t parts = trained.empty() ? 0 : store_.layout().updates.size();
  updates.reserve(parts);
  for (std::size_t part = 0; part < parts; ++part) {
    updates.push_back(capture([&] { store_.apply(part); }));
  }
  recorded_passes_ = std::move(passes);
  recorded_updates_ = std::move(updates);
}

const Replica::RecordedPass* Replica::cue(Role role, const BatchTensors& batch,
                                          const TensorView& totals) {
  const auto found = std::ranges::find_if(recorded_passes_, [&](const RecordedPass& pass) {
    return pass.role == role && pass.totals.data == totals.data &&
           are_alike(pass.batch.inputs, batch.inputs) &&
           are_alike(pass.batch.targets, batch.targets);
  });
  if (found == recorded_passes_.end()) return nullptr;
  copy_batch(tape_.stream(), batch, found->batch);
  return &*found;
}

// The same f32 product as an eager loss makes of its two factors.
void Replica::set_gradient_scale(float scale) {
  if (const TensorView loss_scale = store_.loss_scale()) {
    tape_.stream().run(ops::Convert{loss_scale, gradient_scale_, scale});
  } else if (std::exchange(scale_on_device_, scale) != scale) {
    tape_.stream().run(ops::Convert{gradient_scale_, gradient_scale_, 0, scale});
  }
}

void Replica::load_mix(const TensorView& input) {
  if (!mixer_) mixer_.emplace(*device_, first_sample(input).shape);
  mixer_->load(tape_.stream(), draw_mix(training_->mixing, training_->seed, step_, mixer_->height(),
                                        mixer_->width()));
}

void Replica::forward(const BatchTensors& batch, std::int64_t nominal_count) {
  const Role role = std::exchange(opens_step_, false) ? Role::opens_step : Role::accumulates;
  const float scale = 1 / static_cast<float>(nominal_count);
  store_.show_average(false);
  if (training_->mixing && batch.inputs) load_mix(batch.inputs);
  replaying_ = cue(role, batch, store_.totals());
  if (replaying_ == nullptr) return run_forward(role, batch, scale, store_.loss_scale());
  set_gradient_scale(scale);
  replaying_->forward.replay();
}

void Replica::run_forward(Role role, const BatchTensors& batch, float scale,
                          const TensorView& times) {
  tape_.begin_gradients(role == Role::accumulates);
  if (role == Role::opens_step) {
    tape_.stream().run(ops::Zero{store_.layout().metrics().in(store_.gradients())});
  }
  if (!batch.inputs) return tape_.sit_out();
  const NamedValues outputs = run_model(batch, true);
  // Replicas that share statistics all see the same, which would count once for each share that is
  // not empty. The first share never is.
  const Layout::Range observations = store_.layout().observations();
  if (tape_.shares_statistics() && !is_first_ && observations.elements > 0) {
    tape_.stream().run(ops::Zero{observations.in(store_.gradients())});
  }
  const Tensor gradient =
      training_->model.vocabulary > 0 ? outputs.tensor : take_like(tape_, outputs.tensor);
  tape_.add_gradient(outputs, gradient);  // which the loss fills, or withdraws
  score(outputs, batch.targets, {as_matrix(gradient), scale, times}, store_.totals());
}

void Replica::backward() {
  for (std::size_t i = 0; i < store_.layout().buckets.size(); ++i) finish_bucket(i);
}

TensorView Replica::backward_through(std::size_t bucket) {
  finish_bucket(bucket);
  return store_.send(bucket);
}

void Replica::finish_bucket(std::size_t bucket) {
  replaying_ != nullptr ? replaying_->backward[bucket].replay() : run_backward(bucket);
}

// Every pass leaves every gradient written, so the next one's ops depend on its role alone.
void Replica::run_backward(std::size_t bucket) {
  const auto& buckets = store_.layout().buckets;
  while (bucket + 1 == buckets.size() && tape_.step_back()) {
  }
  for (const int parameter : buckets[bucket].parameters) {
    while (!tape_.is_final(parameter)) tape_.step_back();
    tape_.complete_gradient(parameter);
  }
}

void Replica::update(std::size_t part, double learning_rate, std::int64_t nominal_count,
                     std::span<const double> group_rates) {
  store_.receive(part);
  if (part == 0) store_.decide(learning_rate, nominal_count, group_rates);
  recorded_updates_.empty() ? store_.apply(part) : recorded_updates_[part].replay();
}

Shape Replica::totals_for(std::int64_t classes) {
  return {ops::AccumulateMetrics::per_class + (3 * classes) + (classes > top_classes ? 1 : 0)};
}

void Replica::evaluate(const BatchTensors& batch, const TensorView& totals, bool of_average) {
  if (!batch.inputs) return;
  store_.show_average(of_average);
  const RecordedPass* pass =
      cue(of_average ? Role::evaluates_average : Role::evaluates, batch, totals);
  pass != nullptr ? pass->forward.replay() : run_evaluation(batch, totals);
}

void Replica::run_evaluation(const BatchTensors& batch, const TensorView& totals) {
  const NamedValues outputs = run_model(batch, false);
  const TensorView matrix = as_matrix(outputs.tensor);
  const std::int64_t samples = batch.inputs.shape[0];
  if (kept_outputs_) widen_into(OutputLayout(outputs, samples).in(kept_outputs_, samples), outputs);
  const std::int64_t columns = matrix.shape[1];
  const bool counts_top_hits = totals.shape == totals_for(columns) && columns > top_classes;
  const std::int64_t accumulated = totals.elements() - (counts_top_hits ? 1 : 0);
  const Tensor classes = score(outputs, batch.targets, {}, totals.slice(0, {accumulated}));
  if (!counts_top_hits) return;
  tape_.stream().run(
      ops::CountTopHits{matrix, classes, totals.slice(accumulated, {1}), top_classes});
}

Tensor Replica::predict(const BatchTensors& batch, OutputLayout* layout, bool of_average) {
  store_.show_average(of_average);
  const NamedValues outputs = run_model(batch, false);
  const std::int64_t samples = batch.inputs.shape[0];
  const OutputLayout found(outputs, samples);
  Tensor wide = tape_.take({samples, found.per_sample()}, DType::f32);
  widen_into(found.in(wide, samples), outputs);
  if (layout != nullptr) *layout = found;
  return wide;
}

void Replica::widen_into(const NamedTensors& room, const NamedValues& outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    tape_.stream().run(ops::Convert{outputs.at(i).tensor, room.at(i)});
  }
}

NamedValues Replica::run_model(const BatchTensors& batch, bool is_training) {
  tape_.begin_pass(is_training, batch.keys);
  NamedValues inputs = as_values(batch.inputs);
  const bool mixes = is_training && mixer_;
  if (mixes) tape_.mix_with(*mixer_, batch.inputs, batch.targets);
  if (mixes && batch.inputs.type != DType::u8) {
    inputs.tensor = take_like(tape_, batch.inputs);
    tape_.stream().run(ops::Convert{batch.inputs, inputs.tensor});
    tape_.mix_batch(batch.inputs, inputs.tensor);
  }
  NamedValues outputs = training_->model.forward(tape_, inputs);
  if (mixes && !tape_.has_mixed()) {
    throw InputError(
        "mixup and cutmix need a model that hands its bytes, as they come, to normalize_images, "
        "normalize or cast");
  }
  const std::string scored = batch.targets.name(0);
  if (outputs.contains(scored) && outputs.name(0) != scored) {
    throw Error(fmt::format(
        "the model's first output is '{}', but the first target is '{}'; put them in one order",
        outputs.name(0), scored));
  }
  // Rows are all axes but the last, so one number for each sample needs a second axis.
  if (outputs.tensor.shape == Shape{batch.inputs.shape[0]}) {
    outputs.at(0) = reshape(tape_, outputs, {-1, 1});
  }
  if (outputs.tensor.shape.rank() > 0) columns_ = outputs.tensor.shape[-1];
  return outputs;
}

Tensor Replica::score(const NamedValues& outputs, const NamedTensors& targets,
                      const ops::LossGradient& gradient, const TensorView& totals) {
  const TensorView matrix = as_matrix(outputs.tensor);
  const Shape rows{matrix.shape[0]};
  const NamedValues wanted = as_values(targets);
  const bool has_classes = training_->loss.task_for(targets.type) == Task::classes;
  Tensor classes = has_classes ? classes_of_rows(tape_, outputs.tensor, wanted) : Tensor{};
  const Tensor losses = tape_.take(rows, DType::f32);
  const Tensor predictions = has_classes ? tape_.take(rows, DType::i32) : Tensor{};
  const LossTensors tensors{
      matrix, targets, losses, predictions, gradient, training_->model.vocabulary, outputs, wanted};
  if (mixer_ && tape_.is_training()) {
    mixer_->score(tape_, training_->loss, tensors);
  } else {
    training_->loss(tape_, tensors);
  }
  tape_.stream().run(ops::AccumulateMetrics{losses, predictions, classes, totals});
  return classes;
}

}  // namespace millrace::detail
