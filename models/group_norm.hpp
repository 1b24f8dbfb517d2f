#pragma once

#include <cstdint>
#include <string>

#include <millrace/base/error.hpp>
#include <millrace/models/functions.hpp>

namespace millrace {

/// PyTorch's `nn.GroupNorm`, on [samples, ..., channels]. It is composed from the general set.
class GroupNorm {
 public:
  /// Declares NAME.weight and NAME.bias.
  GroupNorm(Parameters& parameters, const std::string& name, std::int64_t groups,
            std::int64_t channels, float epsilon = 1e-5F)
      : scale_(parameters.add(name + ".weight", {channels}, filled_with(1))),
        bias_(parameters.add(name + ".bias", {channels}, filled_with(0))),
        groups_(groups),
        channels_(channels),
        epsilon_(epsilon) {
    if (groups >= 1 && channels % groups == 0) return;
    throw Error(name + ": " + std::to_string(groups) + " groups do not divide " +
                std::to_string(channels) + " channels");
  }

  Value operator()(Tape& tape, const Value& input) const {
    const Shape& shape = input.tensor.shape;
    if (shape.rank() < 2 || shape[-1] != channels_) {
      throw Error("GroupNorm: " + to_string(shape) + " is not [samples, ..., " +
                  std::to_string(channels_) + "]");
    }
    const auto wide = [&](const Value& value) { return cast(tape, value, DType::f32); };
    // [samples, pixels, groups, channels of a group]
    Value x = reshape(tape, wide(input), {shape[0], -1, groups_, channels_ / groups_});
    const auto group_means = [&](const Value& all) {
      return mean(tape, mean(tape, all, 1, true), 3, true);
    };
    x = subtract(tape, x, group_means(x));
    const Value variance = group_means(pow(tape, x, 2));
    x = multiply(tape, x, rsqrt(tape, scale(tape, variance, 1, epsilon_)));
    x = reshape(tape, x, {shape.extents().begin(), shape.extents().end()});
    x = add(tape, multiply(tape, x, wide(value_of(tape, scale_))), wide(value_of(tape, bias_)));
    return cast(tape, x, input.tensor.type);
  }

 private:
  Parameter scale_, bias_;
  std::int64_t groups_, channels_;
  float epsilon_;
};

}  // namespace millrace
