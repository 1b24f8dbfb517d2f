#include <algorithm>
#include <array>

#include <millrace/devices/cpu/loops.hpp>
#include <millrace/devices/cpu/ordered_sum.hpp>

namespace millrace::cpu {
namespace {

constexpr std::int64_t summed_at_once = 1024;

using Views = std::span<const TensorView>;

template <class T>
void sum_block(Views terms, Views results, std::int64_t first, std::int64_t count) {
  // On AMD processors, a copy of this size is many times slower between unlike alignments.
  alignas(64) std::array<T, summed_at_once> sums;
  std::copy_n(terms[0].as<T>() + first, count, sums.begin());
  for (const TensorView& term : terms.subspan(1)) {
    const T* values = term.as<T>() + first;
    for (std::int64_t i = 0; i < count; ++i) sums[i] += values[i];
  }
  for (const TensorView& result : results) std::copy_n(sums.begin(), count, result.as<T>() + first);
}

void sum_bf16_block(Views terms, Views results, std::int64_t first, std::int64_t count) {
  std::array<float, summed_at_once> sums;
  std::array<float, summed_at_once> values;
  loops::widen(terms[0], first, count, sums.data());
  for (const TensorView& term : terms.subspan(1)) {
    loops::widen(term, first, count, values.data());
    loops::add(sums.data(), values.data(), count, sums.data());
  }
  for (const TensorView& result : results) loops::narrow(sums.data(), count, result, first);
}

}  // namespace

void ordered_sum(Views terms, Views results, std::int64_t first, std::int64_t end) {
  const DType type = terms[0].type;
  const auto sum = type == DType::bf16  ? sum_bf16_block
                   : type == DType::f32 ? sum_block<float>
                                        : sum_block<double>;
  for (; first < end; first += summed_at_once) {
    sum(terms, results, first, std::min(summed_at_once, end - first));
  }
}

}  // namespace millrace::cpu
