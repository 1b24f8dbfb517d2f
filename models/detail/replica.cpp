#include <algorithm>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/layer_parts.hpp>
#include <millrace/models/detail/replica.hpp>

namespace millrace::detail {
namespace {

constexpr int top_classes = 5;

bool are_alike(const TensorView& one, const TensorView& other) {
  return one.shape == other.shape && one.type == other.type;
}

}  // namespace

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
    passes.push_back(
        {Role::evaluates, batch, totals, capture([&] { run_evaluation(batch, totals); })});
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
  tape_.stream().copy(batch.inputs, found->batch.inputs);
  tape_.stream().copy(batch.targets, found->batch.targets);
  tape_.stream().copy(batch.keys, found->batch.keys);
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

void Replica::forward(const BatchTensors& batch, std::int64_t nominal_count) {
  const Role role = std::exchange(opens_step_, false) ? Role::opens_step : Role::accumulates;
  const float scale = 1 / static_cast<float>(nominal_count);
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
  const Value output = run_model(batch, true);
  // Replicas that share statistics all see the same, which would count once for each share that is
  // not empty. The first share never is.
  const Layout::Range observations = store_.layout().observations();
  if (tape_.shares_statistics() && !is_first_ && observations.elements > 0) {
    tape_.stream().run(ops::Zero{observations.in(store_.gradients())});
  }
  Tensor gradient =
      training_->model.vocabulary > 0 ? output.tensor : take_like(tape_, output.tensor);
  score(output.tensor, batch.targets, {as_matrix(gradient), scale, times}, store_.totals());
  tape_.add_gradient(output, std::move(gradient));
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

void Replica::update(std::size_t part, double learning_rate, std::int64_t nominal_count) {
  store_.receive(part);
  if (part == 0) store_.decide(learning_rate, nominal_count);
  recorded_updates_.empty() ? store_.apply(part) : recorded_updates_[part].replay();
}

Shape Replica::totals_for(std::int64_t classes) {
  return {ops::AccumulateMetrics::per_class + (3 * classes) + (classes > top_classes ? 1 : 0)};
}

void Replica::evaluate(const BatchTensors& batch, const TensorView& totals) {
  if (!batch.inputs) return;
  const RecordedPass* pass = cue(Role::evaluates, batch, totals);
  pass != nullptr ? pass->forward.replay() : run_evaluation(batch, totals);
}

void Replica::run_evaluation(const BatchTensors& batch, const TensorView& totals) {
  const Tensor outputs = run_model(batch, false).tensor;
  const Shape matrix = as_matrix(outputs).shape;
  if (kept_outputs_) {
    tape_.stream().run(ops::Convert{outputs.reshaped(matrix), kept_outputs_.slice(0, matrix)});
  }
  const bool counts_top_hits = totals.shape == totals_for(matrix[1]) && matrix[1] > top_classes;
  const std::int64_t accumulated = totals.elements() - (counts_top_hits ? 1 : 0);
  score(outputs, batch.targets, {}, totals.slice(0, {accumulated}));
  if (!counts_top_hits) return;
  tape_.stream().run(ops::CountTopHits{outputs.reshaped(matrix),
                                       batch.targets.reshaped({matrix[0]}),
                                       totals.slice(accumulated, {1}), top_classes});
}

Tensor Replica::predict(const BatchTensors& batch) {
  const Tensor outputs = run_model(batch, false).tensor;
  Tensor wide = tape_.take(as_matrix(outputs).shape, DType::f32);
  tape_.stream().run(ops::Convert{outputs.reshaped(wide.shape), wide});
  return wide;
}

Value Replica::run_model(const BatchTensors& batch, bool is_training) {
  tape_.begin_pass(is_training, batch.keys);
  return training_->model.forward(tape_, {Tensor(batch.inputs, nullptr)});
}

void Replica::score(const Tensor& outputs, const TensorView& targets,
                    const ops::LossGradient& gradient, const TensorView& totals) {
  const TensorView matrix = as_matrix(outputs);
  const Shape rows{matrix.shape[0]};
  const bool has_classes = targets.type == DType::i32;
  if (has_classes && targets.elements() != rows[0]) {
    throw Error("the model gave " + to_string(outputs) + " for the targets " + to_string(targets) +
                "; it must give one row of scores for each");
  }
  const Tensor losses = tape_.take(rows, DType::f32);
  const Tensor predictions = has_classes ? tape_.take(rows, DType::i32) : Tensor{};
  training_->loss(tape_,
                  {matrix, targets, losses, predictions, gradient, training_->model.vocabulary});
  tape_.stream().run(ops::AccumulateMetrics{
      losses, predictions, has_classes ? targets.reshaped(rows) : TensorView{}, totals});
}

}  // namespace millrace::detail
