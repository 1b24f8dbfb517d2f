#pragma once

#include <cstdint>
#include <string>

#include <millrace/models/functions.hpp>

namespace millrace {

using ops::Activation;

/// input * scale + shift, in the pass's real type, for a batch as it arrives.
Value normalize(Tape& tape, const Value& input, float scale = 1, float shift = 0);

/// [samples, ...] to [samples, rest], without a copy.
Value flatten(Tape& tape, const Value& input);

Value relu(Tape& tape, const Value& input);

/// Does nothing outside training. A sample's mask depends on its key alone.
Value dropout(Tape& tape, const Value& input, float probability);

/// activation(input weight^T + bias), for parameters that are declared elsewhere. On a device,
/// `weight` is [out, in], or [out, ...] with that many values for each output.
Value linear(Tape& tape, const Value& input, Parameter weight, Parameter bias = {},
             Activation activation = Activation::none);

struct LinearOptions {
  bool bias = true;
  /// Fused into the product.
  Activation activation = Activation::none;
};

/// PyTorch's `nn.Linear`, initialisation included: [..., in] to [..., out].
class Linear {
 public:
  /// Declares NAME.weight and NAME.bias.
  Linear(Parameters& parameters, const std::string& name, std::int64_t in, std::int64_t out,
         const LinearOptions& options = {});

  Value operator()(Tape& tape, const Value& input) const;

 private:
  Parameter weight_;
  Parameter bias_;
  Activation activation_;
};

}  // namespace millrace
