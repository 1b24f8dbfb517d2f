#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <utility>

#include <millrace/base/detail/heartbeat.hpp>
#include <millrace/models/detail/parameter_store.hpp>

namespace millrace::detail {
namespace {

constexpr std::int64_t header = Layout::alignment;
static_assert(sizeof(ops::UpdateState) <= header * sizeof(float));

// In strips of rows, whose cache lines serve several columns before they are evicted.
void transpose(const float* from, std::int64_t rows, std::int64_t columns, float* to) {
  constexpr std::int64_t strip = 8;
  for (std::int64_t first = 0; first < rows; first += strip) {
    const std::int64_t last = std::min(first + strip, rows);
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = first; row < last; ++row) {
        to[(column * rows) + row] = from[(row * columns) + column];
      }
    }
  }
}

// In place: [matrices, rows, columns] becomes [matrices, columns, rows].
void transpose_each(std::span<float> values, std::int64_t rows, std::int64_t columns) {
  if (rows == 1 || columns == 1) return;
  std::vector<float> matrix(rows * columns);
  for (std::size_t first = 0; first < values.size(); first += matrix.size()) {
    std::ranges::copy(values.subspan(first, matrix.size()), matrix.begin());
    transpose(matrix.data(), rows, columns, &values[first]);
  }
}

void arrange_for_device(const Tensor& values, ParameterKind kind, const TensorView& to) {
  const Shape& shape = to.shape;
  if (kind == ParameterKind::transposed) {
    return transpose(values.as<float>(), shape[0], shape[1], to.as<float>());
  }
  std::memcpy(to.data, values.data, to.bytes());
  if (kind != ParameterKind::filter) return;
  transpose_each(to.span<float>(), shape[1], shape[2] * shape[3]);
}

// The shape of `values` is the host's.
void arrange_for_host(const TensorView& values, ParameterKind kind) {
  const Shape& shape = values.shape;
  if (kind == ParameterKind::filter) {
    transpose_each(values.span<float>(), shape[2] * shape[3], shape[1]);
  } else if (kind == ParameterKind::transposed) {
    transpose_each(values.span<float>(), shape[1], shape[0]);
  }
}

std::int64_t persistent_elements(const Layout& layout, const Training& training) {
  std::int64_t elements = header + ((training.average ? 2 : 1) * layout.end);
  for (const Layout::Group& group : layout.groups) {
    elements += std::ssize(group.optimizer->slots) * group.elements;
  }
  return elements;
}

// By the run's own products, to get their bits, for as long as 1 - power can show them.
double power_after(double beta, std::int64_t updates) {
  double power = 1;
  for (; updates > 0 && power > 0x1p-64; --updates) power *= beta;
  return power;
}

}  // namespace

ParameterStore::Sizes ParameterStore::sizes(const Training& training, bool has_peers) {
  const Layout layout(training, has_peers);
  const std::int64_t persistent = 4 * persistent_elements(layout, training);
  const std::int64_t rounded = training.real != DType::f32 ? 2 * layout.end : 0;
  const std::int64_t gradients = (layout.exchanged != DType::f32 ? 6 : 4) * layout.trained_end;
  return {persistent + rounded + gradients, persistent};
}

ParameterStore::ParameterStore(std::shared_ptr<Device> device, const Training& training,
                               bool has_peers)
    : device_(std::move(device)), training_(&training), layout_(training, has_peers) {
  device_->check_supports(training.real);
  persistent_ = device_->allocate({persistent_elements(layout_, training)}, DType::f32);
  parts_ = parts_of(persistent_);
  if (training.real != DType::f32) rounded_ = device_->allocate({layout_.end}, training.real);
  gradients_ = device_->allocate({layout_.trained_end}, DType::f32);
  if (layout_.exchanged != DType::f32) {
    exchanged_ = device_->allocate({layout_.trained_end}, layout_.exchanged);
  }
  sum_squares_ = device_->allocate({1}, DType::f64);
  for (const Layout::Group& group : layout_.groups) {
    own_states_.push_back(group.has_own_state ? device_->allocate(update_state().shape, DType::u8)
                                              : Tensor{});
  }
}

ParameterStore::Parts ParameterStore::parts_of(const TensorView& persistent) const {
  Parts parts{{persistent.data, {sizeof(ops::UpdateState)}, DType::u8},
              persistent.slice(header, {layout_.end})};
  std::int64_t offset = header + layout_.end;
  for (const Layout::Group& group : layout_.groups) {
    std::vector<TensorView>& slots = parts.slots.emplace_back(group.optimizer->slots.size());
    for (TensorView& slot : slots) {
      slot = persistent.slice(std::exchange(offset, offset + group.elements), {group.elements});
    }
  }
  if (training_->average) parts.average = persistent.slice(offset, {layout_.end});
  return parts;
}

void ParameterStore::load(const ModelState& state) {
  if (device_->kind() == DeviceKind::simulated) return;  // it holds no values
  Stream& stream = device_->compute_stream();
  const auto& entries = training_->model.parameters.entries();
  // One tensor at a time, so that the host never holds a second copy of everything.
  std::int64_t largest = 1;
  for (const auto& entry : entries) largest = std::max(largest, entry.shape.elements());
  const Tensor staging = device_->allocate_pinned({largest}, DType::f32);
  // `to` holds the layout from `start` on.
  const auto upload = [&](const Weights& from, int i, const TensorView& to, std::int64_t start) {
    const Layout::Place& place = layout_.places[i];
    const auto found = from.find(entries[i].name);
    if (found == from.end()) return;
    const TensorView staged = staging.slice(0, entries[i].shape);
    arrange_for_device(found->second, place.kind, staged);
    stream.copy(staged, to.slice(place.offset - start, staged.shape));
    stream.synchronize();
  };

  stream.run(ops::Zero{persistent_});
  stream.run(ops::Zero{gradients_});  // the gaps between parameters stay zero from here on
  for (int i = 0; i < std::ssize(entries); ++i) upload(state.weights, i, parts_.weights, 0);
  round_weights();
  if (parts_.average) {
    update_average(1);  // also loads its kernels, which must not happen beside a collective
    for (int i = 0; i < std::ssize(entries); ++i) upload(state.average, i, parts_.average, 0);
  }
  const OptimizerState optimizer = state.optimizer.value_or(OptimizerState{});
  ops::UpdateState update = resumed(optimizer.update);
  device_->upload(&update, parts_.update_state);
  for (std::size_t g = 0; g < layout_.groups.size(); ++g) {
    const Layout::Group& group = layout_.groups[g];
    for (std::size_t slot = 0; slot < parts_.slots[g].size(); ++slot) {
      const auto saved = optimizer.slots.find(group.optimizer->slots[slot]);
      if (saved == optimizer.slots.end()) continue;
      for (const int i : group.members)
        upload(saved->second, i, parts_.slots[g][slot], group.offset);
    }
    if (!own_states_[g]) continue;
    update.beta1_power = power_after(group.optimizer->beta1, update.updates);
    update.beta2_power = power_after(group.optimizer->beta2, update.updates);
    device_->upload(&update, own_states_[g]);
  }
}

ops::UpdateState ParameterStore::resumed(ops::UpdateState update) const {
  // A scale of 1 with no history is that of a new run, or of one saved in another precision.
  const bool is_unscaled =
      update.loss_scale == 1 && update.steps_at_scale == 0 && update.overflows_in_a_row == 0;
  if (!scales_loss()) {
    update.loss_scale = 1;
    update.steps_at_scale = update.overflows_in_a_row = 0;
  } else if (is_unscaled) {
    update.loss_scale = training_->loss_scaling.initial;
  }
  return update;
}

TensorView ParameterStore::weights(Parameter parameter) const {
  if (!parameter) return {};
  return layout_.places.at(parameter.index).in(rounded_ ? rounded_ : shown());
}

TensorView ParameterStore::wide_weights(Parameter parameter) const {
  return parameter ? layout_.places.at(parameter.index).in(shown()) : TensorView{};
}

ops::Observation ParameterStore::observation(const Layout::Range& statistics) const {
  const Layout::Range weights{statistics.offset + layout_.statistics.elements, statistics.elements};
  return {statistics.in(gradients_), weights.in(gradients_)};
}

TensorView ParameterStore::loss_scale() const {
  if (!scales_loss()) return {};
  return persistent_.slice(offsetof(ops::UpdateState, loss_scale) / sizeof(float), {1});
}

TensorView ParameterStore::send(std::size_t bucket) {
  const Layout::Bucket& range = layout_.buckets[bucket];
  if (!exchanged_ || range.parameters.empty()) return range.in(gradients_);
  device_->compute_stream().run(ops::Convert{range.in(gradients_), range.in(exchanged_)});
  return range.in(exchanged_);
}

void ParameterStore::receive(std::size_t update) {
  if (!exchanged_) return;
  const Layout::Range& range = layout_.updates[update];
  device_->compute_stream().run(ops::Convert{range.in(exchanged_), range.in(gradients_)});
}

void ParameterStore::decide(double learning_rate, std::int64_t nominal_count,
                            std::span<const double> group_rates) {
  Stream& stream = device_->compute_stream();
  const bool needs_norm = needs_gradient_norm(*training_);
  if (needs_norm) stream.run(ops::SumSquares{layout_.trained().in(gradients_), sum_squares_});
  const auto plan = [&](const TensorView& state, const Optimizer& optimizer, double rate) {
    const ops::UpdateRule rule{
        .learning_rate = static_cast<float>(rate),
        .nominal_count = static_cast<float>(nominal_count),
        .clip_norm = static_cast<float>(training_->clip_norm),
        .beta1 = optimizer.beta1,
        .beta2 = optimizer.beta2,
        .scale_growth_interval = scales_loss() ? training_->loss_scaling.growth_interval : 0};
    stream.run(ops::PlanUpdate{state, totals(), needs_norm ? sum_squares_ : TensorView{}, rule});
  };
  plan(update_state(), training_->optimizer, learning_rate);
  for (std::size_t g = 0; g < own_states_.size(); ++g) {
    if (!own_states_[g]) continue;
    plan(own_states_[g], *layout_.groups[g].optimizer, group_rates.empty() ? 0 : group_rates[g]);
  }
}

void ParameterStore::apply(std::size_t update) {
  run_optimizer(update);
  if (update == 0) blend_statistics();
}

void ParameterStore::run_optimizer(std::size_t update) {
  for (const Layout::Piece& piece : layout_.updates[update].pieces) {
    const Layout::Group& group = layout_.groups[piece.group];
    if (group.optimizer->is_elementwise || group.optimizer->takes_matrices) {
      update_range(piece, piece.offset, {piece.elements});
    } else {
      for (const int member : group.members) {
        const Layout::Place& place = layout_.places[member];
        if (piece.holds(place.offset)) update_range(piece, place.offset, place.shape);
      }
    }
    if (rounded_ && !group.optimizer->writes_rounded) {
      device_->compute_stream().run(ops::Convert{piece.in(parts_.weights), piece.in(rounded_)});
    }
  }
}

void ParameterStore::update_range(const Layout::Piece& piece, std::int64_t offset,
                                  const Shape& shape) {
  const Layout::Group& group = layout_.groups[piece.group];
  const auto in = [&](const TensorView& flat) { return flat.slice(offset, shape); };
  std::vector<TensorView> slots = parts_.slots[piece.group];
  for (TensorView& slot : slots) slot = slot.slice(offset - group.offset, shape);
  const TensorView& own_state = own_states_[piece.group];
  group.optimizer->update(
      device_->compute_stream(),
      {own_state ? own_state : update_state(), in(parts_.weights), in(gradients_),
       rounded_ && group.optimizer->writes_rounded ? in(rounded_) : TensorView{}, group.rate_scale,
       group.weight_decay, piece.matrices},
      slots);
}

void ParameterStore::blend_statistics() {
  const Layout::Range& statistics = layout_.statistics;
  if (statistics.elements == 0) return;
  device_->compute_stream().run(
      ops::BlendStatistics{update_state(), statistics.in(parts_.weights), observation(statistics),
                           static_cast<float>(training_->statistics_momentum)});
}

void ParameterStore::round_weights() {
  if (rounded_) device_->compute_stream().run(ops::Convert{shown(), rounded_});
}

// Through the difference, which needs no other buffer and keeps a frozen weight's bits.
void ParameterStore::update_average(double weight) {
  Stream& stream = device_->compute_stream();
  const TensorView& average = parts_.average;
  stream.run(ops::Binary{average, parts_.weights, average, ops::BinaryFunction::subtract});
  stream.run(ops::Convert{average, average, static_cast<float>(1 - weight)});
  stream.run(ops::Add{average, parts_.weights, average});
}

void ParameterStore::show_average(bool shows) {
  if (shows && !parts_.average) throw Error("Evaluation::of_average needs Training::average");
  if (std::exchange(shows_average_, shows) != shows) round_weights();
}

ParameterStore::Unpacked ParameterStore::unpack(const Tensor& copy) const {
  const Parts parts = parts_of(copy);
  ModelState state;
  OptimizerState& optimizer = state.optimizer.emplace(OptimizerState{training_->optimizer.name});
  optimizer.update = *parts.update_state.as<ops::UpdateState>();
  const auto& entries = training_->model.parameters.entries();
  std::vector<std::pair<TensorView, ParameterKind>> left;
  const auto view_of = [&](int i, const TensorView& flat, std::int64_t start) {
    const Layout::Place& place = layout_.places[i];
    return copy.alias(
        left.emplace_back(flat.slice(place.offset - start, entries[i].shape), place.kind).first);
  };
  for (int i = 0; i < std::ssize(entries); ++i) {
    state.weights[entries[i].name] = view_of(i, parts.weights, 0);
    if (parts.average) state.average[entries[i].name] = view_of(i, parts.average, 0);
  }
  for (std::size_t g = 0; g < layout_.groups.size(); ++g) {
    const Layout::Group& group = layout_.groups[g];
    for (std::size_t slot = 0; slot < parts.slots[g].size(); ++slot) {
      Weights& values = optimizer.slots[group.optimizer->slots[slot]];
      for (const int i : group.members) {
        values[entries[i].name] = view_of(i, parts.slots[g][slot], group.offset);
      }
    }
  }
  // Zeros are in every order, and their pages stay unused for as long as nothing writes to them.
  if (device_->kind() == DeviceKind::simulated) left.clear();
  auto arrange = [left = std::move(left)]() mutable {
    for (; !left.empty(); left.pop_back()) {
      Heartbeat::beat();
      arrange_for_host(left.back().first, left.back().second);
    }
  };
  return {std::move(state), std::move(arrange)};
}

}  // namespace millrace::detail
