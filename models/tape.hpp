#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>

#include <millrace/devices/stream.hpp>
#include <millrace/models/named_tensors.hpp>
#include <millrace/models/parameters.hpp>

namespace millrace {

/// A tensor in a forward pass.
struct Value {
  Tensor tensor;
  /// Its entry on the tape; negative if no gradient flows into it.
  int entry = -1;

  bool wants_gradient() const { return entry >= 0; }
};

using NamedValues = Named<Value>;

/// What a layer sees of a pass on one device. It runs ops on `stream()`, and records how to take
/// them back.
class Tape {
 public:
  using Backward = std::function<void(Tape& tape, const Tensor& output_gradient)>;
  using Segment = std::function<Value(Tape& tape, const Value& input)>;

  struct ParameterGradient {
    TensorView values;        // f32; none if the parameter is frozen
    bool accumulate = false;  // add to them, instead of overwriting them
  };

  virtual ~Tape() = default;

  virtual Stream& stream() = 0;
  virtual bool is_training() const = 0;
  /// The type of activations and of `weights`.
  virtual DType real() const = 0;
  /// Uninitialised memory from the device's pool.
  virtual Tensor take(const Shape& shape, DType type) = 0;
  /// None for no parameter.
  virtual TensorView weights(Parameter parameter) const = 0;
  /// The same in f32, whatever the real type.
  virtual TensorView wide_weights(Parameter parameter) const = 0;
  /// Whether the optimizer changes it.
  virtual bool learns(Parameter parameter) const = 0;

  /// Where a training pass adds what it has seen of a statistic. After the step, the statistic
  /// moves towards the weighted mean over all replicas and micro-batches. None if it is frozen.
  virtual ops::Observation observation_of(Parameter statistic) const = 0;
  /// Whether this pass trains beside other replicas, with `Training::shares_statistics`.
  virtual bool shares_statistics() const = 0;
  /// Only then: sums f64 `values` in place over the replicas. Every pass must make the same calls,
  /// whatever its batch; a replica with an empty share adds zeros.
  virtual void sum_over_replicas(const TensorView& values) = 0;

  /// i64 [samples]: each sample's random key, which is the same on whichever device it lands.
  virtual TensorView sample_keys() const = 0;
  /// Another number on each call of a pass, so that random layers draw independently.
  virtual std::uint32_t next_random_site() = 0;
  /// For a layer that has made real `values` of `input`. If that is the batch's bytes, in a pass
  /// with `Training::mixing`, this mixes the values in place.
  virtual void mix_batch(const TensorView& /*input*/, const TensorView& /*values*/) {}

  /// `backward` is called at most once, and only if an input or a parameter wants a gradient.
  virtual Value record(Tensor output, std::initializer_list<Value> inputs,
                       std::initializer_list<Parameter> parameters, Backward backward) = 0;
  /// `segment(tape, input)`, of which a tape may keep only the input and run it again in backward,
  /// with the same random sites. It must observe no statistic, and use no other value on the tape.
  virtual Value recompute(const Value& input, const Segment& segment) {
    return segment(*this, input);
  }

  /// For `Backward`: hands an input its gradient, which nothing may write to afterwards.
  virtual void add_gradient(const Value& input, Tensor gradient) = 0;
  /// For a `Backward` whose op can add as it goes: what `input` has been handed so far, or none.
  /// The tape forgets it, so it must be part of what is handed over next.
  virtual Tensor withdraw_gradient(const Value& /*input*/) { return {}; }
  /// The same for an op that adds in place. It is none unless nothing else holds that memory.
  virtual Tensor reclaim_gradient(const Value& /*input*/) { return {}; }
  /// For `Backward`: where this parameter's gradient must now be written.
  virtual ParameterGradient gradient_of(Parameter parameter) = 0;
};

/// A network, written forward only. `forward` is called on all devices' threads at once.
///
/// On a GPU, `forward`, its `Backward`s and their `ops::Custom` functions run only before the first
/// step, and what they launched is then replayed (see `Training::replays`). So they must launch the
/// same for the same shapes, draw random numbers from `sample_keys`, and keep no tensor of a pass.
struct Model {
  Parameters parameters;
  /// For one input it may take a `Value`, and for one output return a `Value`.
  std::function<NamedValues(Tape& tape, const NamedValues& inputs)> forward;
  /// If not 0, it is a language model. Its outputs are logits [samples, length, columns], which
  /// nothing else may hold: the loss writes its gradient over them. Columns past the vocabulary
  /// only pad the rows.
  std::int64_t vocabulary = 0;
};

}  // namespace millrace
