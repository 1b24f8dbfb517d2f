#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/sequences/loops.hpp>

namespace millrace::cpu {

void Kernels::run(const ops::Rotary& op) {
  using Pairs = std::array<float, ops::Rotary::most_pairs>;
  const std::int64_t samples = op.input.shape[0];
  const std::int64_t length = op.input.shape[1];
  const std::int64_t size = op.input.shape[3];
  const std::int64_t token = op.input.shape[2] * size;
  Pairs frequencies{};
  op.frequencies(std::span(frequencies).first(size / 2));
  const float* input = widened(op.input, Slot::left);
  float* output = place(op.output, Slot::result);
  workers_.for_each(length, samples * token, [&](std::int64_t t) {
    const auto position = static_cast<float>(op.first_position + t);
    Pairs cosines;
    Pairs sines;
    for (std::int64_t i = 0; i < size / 2; ++i) {
      const float angle = (op.inverse ? -position : position) * frequencies[i];
      cosines[i] = std::cos(angle);
      sines[i] = std::sin(angle);
    }
    for (std::int64_t at = t * token; at < samples * length * token; at += length * token) {
      loops::turn({cosines.data(), sines.data(), size / 2}, input + at, op.turned, output + at);
      std::copy(input + at + (op.turned * size), input + at + token,
                output + at + (op.turned * size));
    }
  });
  settle(output, op.output);
}

}  // namespace millrace::cpu
