#pragma once

#include <utility>

#include <millrace/models/detail/device_tape.hpp>

#include "devices/support/rig.hpp"

namespace millrace::testing {

/// A tape for calling layers by hand.
struct BareTape {
  explicit BareTape(DType real) : training{.real = real} {}
  /// With the initial weights of that model's parameters.
  explicit BareTape(Training given) : training(std::move(given)) {
    store.load({training.model.parameters.initial_weights(0)});
  }

  Value put(const Values& values, const Shape& shape) {
    return {Tensor(rig.put(values, shape, training.real), nullptr)};
  }
  /// In a training pass: an input whose gradient backward leaves in `gradient`.
  Value leaf(const Fixture& values, Tensor& gradient) {
    return tape.record(put(values.values(), values.shape()).tensor, {Value{.entry = 0}}, {},
                       [&gradient](Tape&, const Tensor& given) { gradient = given; });
  }
  void check(const Value& value, const Shape& shape, const Values& expected,
             Tolerance tolerance = {}) {
    REQUIRE(to_string(value.tensor.shape) == to_string(shape));
    const TensorView copy = rig.blank(value.tensor.shape, value.tensor.type);
    tape.stream().copy(value.tensor, copy);
    CHECK_CLOSE(rig.get(copy), expected, tolerance);
  }

  Rig rig;
  Training training;
  detail::ParameterStore store{rig.device().shared_from_this(), training};
  detail::DeviceTape tape{rig.device().shared_from_this(), store, training.real, false};
};

}  // namespace millrace::testing
