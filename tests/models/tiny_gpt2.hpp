#pragma once

// The model and the tokens of gpt2_cases.py.

#include <algorithm>
#include <cstdint>
#include <vector>

#include <millrace/models/gpt2.hpp>

namespace millrace::testing {

inline constexpr Gpt2Options tiny_gpt2{
    .layers = 2, .heads = 2, .width = 16, .context = 12, .vocabulary = 13, .dropout = 0};

inline Weights recorded_weights(const Model& model) {
  Weights weights = model.parameters.initial_weights(0);
  for (std::uint64_t key = 0; const auto& [name, tensor] : weights) {
    const double centre = tensor.shape.rank() == 1 && name.ends_with("weight") ? 1 : 0;
    Random random(key++);
    for (float& value : tensor.span<float>()) {
      value =
          static_cast<float>(centre + (static_cast<double>(random.next() >> 40U) / 0x1p24) - 0.5);
    }
  }
  return weights;
}

inline Weights tiny_gpt2_weights(const Gpt2Options& options = tiny_gpt2) {
  return recorded_weights(gpt2(options));
}

inline bool are_equal(const Weights& left, const Weights& right) {
  return std::ranges::equal(
      left, right, [](const Weights::value_type& a, const Weights::value_type& b) {
        return a.first == b.first && a.second.shape == b.second.shape &&
               std::ranges::equal(a.second.span<float>(), b.second.span<float>());
      });
}

inline std::vector<std::int32_t> tiny_gpt2_tokens(std::int64_t step, std::int64_t row,
                                                  std::int64_t count) {
  std::vector<std::int32_t> ids(count);
  Random random((100 * step) + row);
  for (std::int32_t& id : ids) {
    id = static_cast<std::int32_t>((random.next() >> 40U) % tiny_gpt2.vocabulary);
  }
  return ids;
}

}  // namespace millrace::testing
