#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/device_tape.hpp>
#include <millrace/models/gradient_check.hpp>

namespace millrace {
namespace {

using HostValues = std::vector<float>;

/// A model and a batch on a device. Its objective is a fixed, random weighting of the outputs.
class CheckedModel {
 public:
  CheckedModel(const Model& model, const NamedTensors& batch, const GradientCheckOptions& options)
      : device_(options.device ? options.device : open_devices("cpu")[0]),
        training_{.model = model},
        store_(device_, training_),
        tape_(device_, store_, DType::f32, false),
        inputs_(batch.map<Value>([&](const TensorView& one) { return Value{uploaded(one)}; })) {
    store_.load({model.parameters.initial_weights(options.seed)});
    std::vector<std::uint64_t> keys(batch.shape[0]);
    std::iota(keys.begin(), keys.end(), options.seed);
    keys_ = uploaded({keys.data(), {batch.shape[0]}, DType::i64});
    outputs_ = joined(forward());
    weighting_ = random_tensor({std::ssize(outputs_)}, ~options.seed);
  }

  const NamedValues& inputs() const { return inputs_; }
  Tape& tape() { return tape_; }

  void begin_step() { tape_.begin_gradients(false); }

  /// Runs a pass. Returns each parameter's gradient, and then each input's; none for one without.
  std::vector<HostValues> gradients() {
    const NamedValues outputs = forward();
    for (std::int64_t i = 0, offset = 0; i < std::ssize(outputs); ++i) {
      const Shape& shape = outputs.at(i).tensor.shape;
      tape_.add_gradient(outputs.at(i), uploaded(weighting_.slice(offset, shape)));
      offset += shape.elements();
    }
    while (tape_.step_back()) {
    }
    std::vector<HostValues> all;
    for (int i = 0; const auto& place : store_.layout().places) {
      if (place.learns()) tape_.complete_gradient(i);
      all.push_back(place.learns() ? downloaded(place.in(store_.gradients())) : HostValues{});
      ++i;
    }
    all.insert(all.end(), input_gradients_.begin(), input_gradients_.end());
    return all;
  }

  struct Slope {
    double value;
    /// What rounding the outputs to f32 may have added.
    double noise;
    /// How much the slopes on the two sides differ.
    double bend;
  };

  Slope slope(const TensorView& element, float step) {
    const float middle = downloaded(element)[0];
    const float reach = step * std::max(std::abs(middle), 1.0F);
    const float high = middle + reach;
    const float low = middle - reach;
    const HostValues above = outputs_with(element, high);
    const HostValues below = outputs_with(element, low);
    device_->upload(&middle, element);
    double rise = 0;
    double turn = 0;
    double squares = 0;
    for (std::size_t i = 0; i < above.size(); ++i) {
      const double weight = weighting_.as<float>()[i];
      rise += weight * (double{above[i]} - below[i]);
      turn += weight * (double{above[i]} + below[i] - (2.0 * outputs_[i]));
      if (above[i] != below[i]) squares += std::pow(weight * above[i], 2);
    }
    constexpr double rounding = 8 * std::numeric_limits<float>::epsilon();
    return {rise / (high - low), rounding * std::sqrt(squares) / (high - low),
            std::abs(turn) / reach};
  }

 private:
  NamedValues forward() {
    tape_.begin_pass(true, keys_);
    NamedValues inputs = inputs_;
    input_gradients_.assign(inputs.size(), {});
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Tensor input = inputs.at(i).tensor;
      if (input.type != DType::f32) continue;
      input_gradients_[i].resize(input.elements());
      // An entry is kept only if something before it wants a gradient.
      const Value source{.entry = 0};
      const auto keep = [this, i, input](Tape&, const Tensor& gradient) {
        if (gradient.type != DType::f32 || gradient.elements() != input.elements()) {
          throw Error("check_gradients: the input " + to_string(input) + " got the gradient " +
                      to_string(gradient));
        }
        input_gradients_[i] = downloaded(gradient);
      };
      inputs.at(i) = tape_.record(input, {source}, {}, keep);
    }
    return training_.model.forward(tape_, inputs);
  }

  HostValues joined(const NamedValues& outputs) const {
    HostValues all;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& output = outputs.at(i).tensor;
      if (!output || output.type != DType::f32) {
        throw Error("check_gradients: the model must return f32 values, not " + to_string(output));
      }
      const HostValues values = downloaded(output);
      all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  }

  HostValues outputs_with(const TensorView& element, float value) {
    device_->upload(&value, element);
    return joined(forward());
  }

  Tensor uploaded(const TensorView& values) const {
    Tensor copy = device_->allocate(values.shape, values.type);
    device_->upload(values.data, copy);
    return copy;
  }

  HostValues downloaded(const TensorView& tensor) const {
    HostValues values(tensor.elements());
    device_->download(tensor, values.data());
    return values;
  }

  std::shared_ptr<Device> device_;
  Training training_;
  detail::ParameterStore store_;
  detail::DeviceTape tape_;
  NamedValues inputs_;
  Tensor keys_, weighting_;
  HostValues outputs_;
  std::vector<HostValues> input_gradients_;
};

double root_mean_square(const HostValues& values) {
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  return std::sqrt(squares / static_cast<double>(values.size()));
}

std::vector<std::int64_t> elements_to_try(const HostValues& gradient, int most, Random& random) {
  std::vector<std::int64_t> chosen(std::min<std::int64_t>(most, std::ssize(gradient)));
  std::iota(chosen.begin(), chosen.end(), 0);
  if (chosen.size() == gradient.size()) return chosen;
  for (std::int64_t& index : chosen)
    index = static_cast<std::int64_t>(random.below(gradient.size()));
  const auto size = [](float value) { return std::abs(value); };
  chosen[0] = std::ranges::max_element(gradient, {}, size) - gradient.begin();
  return chosen;
}

// A long step may cross a ReLU's corner, and a short one drowns in rounding. A wrong gradient
// agrees with none, so the best counts. Only the longest step's noise is excused, and up to a tenth
// where even a short step finds forward bent.
GradientReport::Result compare_slopes(CheckedModel& checked, const TensorView& tensor,
                                      const HostValues& gradient,
                                      const GradientCheckOptions& options, Random& random) {
  const auto broken = std::ranges::find_if_not(gradient, [](float g) { return std::isfinite(g); });
  if (broken != gradient.end()) {
    return {.error = INFINITY,
            .problem = fmt::format("backward gives {} for element {}", *broken,
                                   broken - gradient.begin())};
  }
  GradientReport::Result result;
  const double typical = std::max(root_mean_square(gradient), 1e-30);
  for (const std::int64_t index : elements_to_try(gradient, options.elements, random)) {
    const double claimed = gradient[index];
    double error = INFINITY;
    double nearest = NAN;
    double noise = INFINITY;
    for (const float step : {0x1p-5F, 0x1p-7F, 0x1p-9F, 0x1p-11F, 0x1p-13F}) {
      const CheckedModel::Slope slope = checked.slope(tensor.slice(index, {1}), step);
      noise = std::min(noise, slope.noise);
      const double size = std::max({std::abs(claimed), std::abs(slope.value), typical});
      const double corners = step <= 0x1p-9F ? std::min(slope.bend, size / 10) : 0;
      const double miss = std::max(std::abs(claimed - slope.value) - noise - corners, 0.0) / size;
      if (miss < error) std::tie(error, nearest) = std::pair(miss, slope.value);
      if (error <= options.tolerance / 10) break;
    }
    if (error <= result.error) continue;
    result.error = error;
    if (error <= options.tolerance) continue;
    result.problem =
        fmt::format("backward gives {:.5g} for element {}, but forward changes by {:.5g}", claimed,
                    index, nearest);
  }
  return result;
}

bool is_doubled(const HostValues& once, const HostValues& twice, double tolerance) {
  const double typical = root_mean_square(once);
  // The floor is for gradients that are nothing but rounding.
  return std::ranges::equal(once, twice, [&](double one, double two) {
    return std::abs(two - (2 * one)) <= (tolerance * std::max(std::abs(one), typical)) + 1e-5;
  });
}

void check_batch(const NamedTensors& batch) {
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const TensorView& one = batch.at(i);
    if (one && one.shape.rank() > 0 && one.elements() > 0 && one.shape[0] == batch.shape[0])
      continue;
    throw InputError("check_gradients: needs a batch [samples, ...], but got " + to_string(one) +
                     (batch.size() > 1 ? " for '" + batch.name(i) + "'" : ""));
  }
}

}  // namespace

bool GradientReport::passed() const {
  return std::ranges::all_of(results, [](const Result& result) { return result.problem.empty(); });
}

std::string to_text(const GradientReport& report) {
  std::size_t width = 0;
  for (const auto& result : report.results) width = std::max(width, result.name.size());
  std::string text;
  int wrong = 0;
  for (const auto& [name, error, problem] : report.results) {
    wrong += problem.empty() ? 0 : 1;
    text += fmt::format(
        "{:{}}  {}\n", name, width,
        problem.empty() ? fmt::format("ok, within {:.2f}%", 100 * error) : "WRONG: " + problem);
  }
  if (wrong == 0) return text + "All gradients agree with forward.\n";
  return text + fmt::format(
                    "{} of {} are wrong. A fault spoils the gradients before it, so look just "
                    "after the last of them.\n",
                    wrong, report.results.size());
}

GradientReport check_gradients(const Model& model, const NamedTensors& batch,
                               const GradientCheckOptions& options) {
  if (!model.forward) throw InputError("check_gradients: the model has no forward");
  check_batch(batch);
  if (options.elements < 1 || !(options.tolerance > 0)) {
    throw InputError("check_gradients: the elements and the tolerance must be above 0");
  }
  if (options.device && options.device->kind() == DeviceKind::simulated) {
    throw InputError("check_gradients: a simulated device computes nothing");
  }
  CheckedModel checked(model, batch, options);
  checked.gradients();  // leaves values that the next step must overwrite
  checked.begin_step();
  const std::vector<HostValues> once = checked.gradients();
  const std::vector<HostValues> twice = checked.gradients();

  GradientReport report;
  Random random(options.seed);
  const auto& entries = model.parameters.entries();
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const HostValues& gradient = once[once.size() - batch.size() + i];
    if (gradient.empty()) continue;
    report.results.push_back(
        compare_slopes(checked, checked.inputs().at(i).tensor, gradient, options, random));
    report.results.back().name = batch.name(i).empty() ? "input" : batch.name(i);
  }
  for (int i = 0; i < std::ssize(entries); ++i) {
    if (once[i].empty()) continue;
    auto result =
        compare_slopes(checked, checked.tape().wide_weights({i}), once[i], options, random);
    result.name = entries[i].name;
    if (result.problem.empty() && !is_doubled(once[i], twice[i], options.tolerance)) {
      result.problem = "backward does not add to the gradient when `accumulate` is set";
    }
    report.results.push_back(std::move(result));
  }
  if (report.results.empty()) {
    throw InputError("check_gradients: there is no parameter and no f32 input to check");
  }
  return report;
}

Tensor random_tensor(const Shape& shape, std::uint64_t seed) {
  Tensor tensor = host_tensor(shape);
  Random random(seed);
  normal_with(1)(tensor.span<float>(), random);
  return tensor;
}

}  // namespace millrace
