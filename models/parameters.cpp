#include <algorithm>
#include <cmath>
#include <memory>
#include <new>
#include <numbers>
#include <utility>

#include <fmt/format.h>
#include <fnmatch.h>

#include <millrace/base/detail/heartbeat.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/devices/cpu/host_memory.hpp>
#include <millrace/models/parameters.hpp>

namespace millrace {

Initializer uniform_within(double bound) {
  return [bound](std::span<float> values, Random& random) {
    for (float& value : values) value = static_cast<float>(random.uniform(-bound, bound));
  };
}

Initializer normal_with(double deviation) {
  // Box and Muller's pairs, in f32: a large model draws tens of millions.
  return [scale = static_cast<float>(deviation)](std::span<float> values, Random& random) {
    for (std::size_t i = 0; i < values.size(); i += 2) {
      const float radius =
          scale * std::sqrt(-2 * std::log(static_cast<float>(1 - random.uniform())));
      const auto angle = static_cast<float>(2 * std::numbers::pi * random.uniform());
      values[i] = radius * std::cos(angle);
      if (i + 1 < values.size()) values[i + 1] = radius * std::sin(angle);
    }
  };
}

Initializer filled_with(float value) {
  return [value](std::span<float> values, Random& /*random*/) { std::ranges::fill(values, value); };
}

Tensor host_tensor(const Shape& shape) {
  // Linux would grant it, and kill the process that fills it.
  constexpr std::int64_t worth_a_look = 1 << 18;
  if (shape.elements() >= worth_a_look && shape.elements() > cpu::host_room().bytes / 4) {
    throw std::bad_alloc();
  }
  const auto values =
      std::make_shared<std::vector<float>>(std::max<std::int64_t>(shape.elements(), 1));
  return {{values->data(), shape, DType::f32}, values};
}

Parameter Parameters::add(std::string name, const Shape& shape, Initializer initializer,
                          ParameterKind kind) {
  if (name.empty() || name.find('/') != std::string::npos) {
    throw Error("'" + name + "' cannot name a parameter: it is empty or has a slash");
  }
  if (std::ranges::count(entries_, name, &Entry::name) > 0) {
    throw Error("the model declares the parameter '" + name + "' twice");
  }
  if (shape.elements() == 0) throw Error("the parameter '" + name + "' has no elements");
  if (kind == ParameterKind::filter && shape.rank() != 4) {
    throw Error("the filter '" + name + "' is not [out, in, height, width]");
  }
  if ((kind == ParameterKind::transposed || kind == ParameterKind::vocabulary) &&
      shape.rank() != 2) {
    throw Error("the parameter '" + name + "' must be a matrix, not " + to_string(shape));
  }
  entries_.push_back({std::move(name), shape, std::move(initializer), kind});
  return {static_cast<int>(entries_.size()) - 1};
}

std::int64_t Parameters::elements() const {
  std::int64_t sum = 0;
  for (const Entry& entry : entries_) {
    if (entry.kind != ParameterKind::statistic) sum += entry.shape.elements();
  }
  return sum;
}

Weights Parameters::initial_weights(std::uint64_t seed) const {
  if (const cpu::HostRoom room = cpu::host_room(); elements() > room.bytes / 4) {
    throw OutOfMemory(fmt::format(
        "the model does not fit in memory: the weights of its {} parameters alone need {}, but {} "
        "leaves {}; choose a smaller model, or ask for more memory",
        elements(), as_size(4 * elements()), room.limit, as_size(room.bytes)));
  }
  Weights weights;
  for (const Entry& entry : entries_) {
    Random random = random_for(seed, RandomUse::weights).fork(weights.size());
    const Tensor& values = weights[entry.name] = host_tensor(entry.shape);
    if (entry.initializer) entry.initializer(values.span<float>(), random);
    detail::Heartbeat::beat();
  }
  return weights;
}

void Parameters::check_fit(const Weights& weights) const {
  for (const Entry& entry : entries_) {
    const auto found = weights.find(entry.name);
    if (found == weights.end()) throw InputError("the weights have no '" + entry.name + "'");
    if (found->second.shape != entry.shape || found->second.type != DType::f32) {
      throw InputError("'" + entry.name + "' is " + to_string(found->second) +
                       " in the weights, but f32" + to_string(entry.shape) + " in the model");
    }
  }
  for (const auto& [name, values] : weights) {
    if (std::ranges::count(entries_, name, &Entry::name) == 0) {
      throw InputError("the weights have '" + name + "', which the model lacks");
    }
  }
}

bool name_matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
}

}  // namespace millrace
