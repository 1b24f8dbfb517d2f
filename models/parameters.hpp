#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <millrace/devices/random.hpp>
#include <millrace/devices/tensor.hpp>

namespace millrace {

/// Names one of a model's parameters on every replica. The default one stands for "none".
struct Parameter {
  int index = -1;

  explicit operator bool() const { return index >= 0; }
};

using Initializer = std::function<void(std::span<float> values, Random& random)>;

/// Uniform in [-bound, bound).
Initializer uniform_within(double bound);
/// Normal, with the mean 0.
Initializer normal_with(double deviation);
Initializer filled_with(float value);

enum class ParameterKind : std::uint8_t {
  plain,
  /// A convolution's weight: [out, in, height, width] on the host, as in PyTorch, but
  /// [out, height, width, in] on a device.
  filter,
  /// A running statistic. It is saved like a weight, but follows what layers observe (see
  /// `Tape::observation_of`) and has no gradient.
  statistic,
  /// The weight of Hugging Face's `Conv1D`: [in, out] on the host, but [out, in] on a device.
  transposed,
  /// An embedding of tokens, [tokens, width]. On a device, rows of zeros pad it to a number that
  /// suits matrix products.
  vocabulary,
  /// Any other table whose rows are looked up, as of positions. It is laid out as a plain one.
  embedding,
};

/// Tensors of f32 in host memory, by parameter name.
using Weights = std::map<std::string, Tensor>;

/// Zeros of f32 in ordinary host memory.
Tensor host_tensor(const Shape& shape);

/// The parameters that a model declares, best in the order in which its forward pass uses them.
/// They hold no values: those live on the devices.
class Parameters {
 public:
  struct Entry {
    std::string name;
    Shape shape;
    Initializer initializer;
    ParameterKind kind = ParameterKind::plain;
  };

  /// Use PyTorch's names and axis order, such as "fc1.weight" [out, in].
  Parameter add(std::string name, const Shape& shape, Initializer initializer,
                ParameterKind kind = ParameterKind::plain);

  const std::vector<Entry>& entries() const { return entries_; }
  /// Without the statistics.
  std::int64_t elements() const;

  /// The values that a run with this seed starts from.
  Weights initial_weights(std::uint64_t seed) const;

  /// Throws an `InputError` that names the first tensor that is missing, extra or of another shape.
  void check_fit(const Weights& weights) const;

 private:
  std::vector<Entry> entries_;
};

/// Whether `pattern` picks this parameter. It is a shell pattern for the whole name ("*.bias"), or
/// for a module that holds it ("fc1").
bool name_matches(const std::string& pattern, const std::string& name);

}  // namespace millrace
