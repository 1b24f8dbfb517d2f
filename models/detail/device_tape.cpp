#include <algorithm>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/device_tape.hpp>

namespace millrace::detail {

DeviceTape::DeviceTape(const std::shared_ptr<Device>& device, const ParameterStore& store,
                       DType real, bool shares_statistics)
    : stream_(&device->compute_stream()),
      communication_(&device->communication_stream()),
      store_(&store),
      real_(real),
      pool_(device),
      shares_statistics_(shares_statistics),
      uses_(store.layout().places.size()),
      written_(uses_.size()) {}

void DeviceTape::begin_gradients(bool accumulate) {
  written_.assign(written_.size(), accumulate);
}

void DeviceTape::begin_pass(bool is_training, const TensorView& sample_keys) {
  is_training_ = is_training;
  sample_keys_ = sample_keys;
  mixed_ = {};
  random_sites_ = 0;
  entries_.clear();
  used_.clear();
  std::ranges::fill(uses_, 0);
  if (is_training && !has_met_peers_) sums_.clear();
}

void DeviceTape::mix_batch(const TensorView& input, const TensorView& values) {
  if (mixed_.mixer == nullptr || input.data != mixed_.input.data) return;
  mixed_.mixer->mix(*this, values, mixed_.classes);
  mixed_.is_done = true;
}

bool DeviceTape::learns(Parameter parameter) const {
  return parameter && store_->layout().places.at(parameter.index).learns();
}

ops::Observation DeviceTape::observation_of(Parameter statistic) const {
  const Layout::Place& place = store_->layout().places.at(statistic.index);
  if (place.kind != ParameterKind::statistic) throw Error("only a statistic can be observed");
  if (place.frozen) return {};
  return store_->observation({place.offset, place.shape.elements()});
}

void DeviceTape::sum_over_replicas(const TensorView& values) {
  if (!shares_statistics() || values.type != DType::f64) {
    throw Error("sum_over_replicas: needs f64 values, in a pass that shares its statistics");
  }
  if (diverted_sum_) return diverted_sum_(values);
  has_met_peers_ ? all_reduce(values) : sums_.push_back(values.shape);
}

void DeviceTape::sit_out() {
  begin_pass(false, {});  // a recording that failed may have left entries
  for (const Shape& shape : sums_) {
    const Tensor zeros = take(shape, DType::f64);
    stream_->run(ops::Zero{zeros});
    all_reduce(zeros);
  }
}

void DeviceTape::all_reduce(const TensorView& values) {
  communication_->wait(*stream_->record());
  communication_->all_reduce(values);
  stream_->wait(*communication_->record());
}

Value DeviceTape::record(Tensor output, std::initializer_list<Value> inputs,
                         std::initializer_list<Parameter> parameters, Backward backward) {
  if (!is_training_) return {std::move(output)};
  const std::size_t first_use = used_.size();
  for (const Parameter parameter : parameters) {
    if (!learns(parameter)) continue;
    used_.push_back(parameter.index);
    ++uses_[parameter.index];
  }
  if (used_.size() == first_use && std::ranges::none_of(inputs, &Value::wants_gradient)) {
    return {std::move(output)};
  }
  entries_.push_back({std::move(backward), first_use});
  return {std::move(output), static_cast<int>(entries_.size()) - 1};
}

Value DeviceTape::recompute(const Value& input, const Segment& segment) {
  const int first_entry = static_cast<int>(entries_.size());
  const std::size_t first_use = used_.size();
  const std::uint32_t first_site = random_sites_;
  Value output = segment(*this, input);
  if (output.entry < first_entry) return output;

  // One entry takes the place of the segment's, and of their uses of parameters.
  const auto backward = [this, input, segment, first_entry, first_site](Tape& /*tape*/,
                                                                        const Tensor& gradient) {
    random_sites_ = first_site;
    add_gradient(segment(*this, input), gradient);
    while (std::ssize(entries_) > first_entry) step_back();
  };
  entries_.resize(first_entry);
  entries_.push_back({backward, first_use});
  return {std::move(output.tensor), first_entry};
}

void DeviceTape::add_gradient(const Value& input, Tensor gradient) {
  if (!input.wants_gradient()) return;
  Tensor& held = entries_.at(input.entry).gradient;
  if (held) {
    // Another entry may hold either term too, so the sum needs memory of its own.
    Tensor sum = take(held.shape, held.type);
    stream_->run(ops::Add{held, gradient, sum});
    gradient = std::move(sum);
  }
  held = std::move(gradient);
}

Tensor DeviceTape::withdraw_gradient(const Value& input) {
  return input.wants_gradient() ? std::exchange(entries_.at(input.entry).gradient, {}) : Tensor{};
}

Tensor DeviceTape::reclaim_gradient(const Value& input) {
  if (!input.wants_gradient()) return {};
  const Tensor& held = entries_.at(input.entry).gradient;
  // A user's layer may hand over a slice, while the ops that add in place need aligned memory.
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(held.data) % 16 == 0;
  return held.is_sole_owner() && is_aligned ? withdraw_gradient(input) : Tensor{};
}

Tape::ParameterGradient DeviceTape::gradient_of(Parameter parameter) {
  if (!learns(parameter)) return {};
  const bool accumulate = written_[parameter.index];
  written_[parameter.index] = true;
  return {store_->layout().places[parameter.index].in(store_->gradients()), accumulate};
}

bool DeviceTape::step_back() {
  if (entries_.empty()) return false;
  const Entry entry = std::move(entries_.back());
  entries_.pop_back();
  if (entry.gradient) entry.backward(*this, entry.gradient);
  for (; used_.size() > entry.first_use; used_.pop_back()) --uses_[used_.back()];
  return true;
}

void DeviceTape::complete_gradient(int parameter) {
  const ParameterGradient gradient = gradient_of({parameter});
  if (!gradient.accumulate) stream_->run(ops::Zero{gradient.values});
}

}  // namespace millrace::detail
