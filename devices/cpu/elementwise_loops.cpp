#include <algorithm>

#include <millrace/devices/cpu/loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/devices/cpu/elementwise_loops.cpp"
#include <hwy/foreach_target.h>
// These follow foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/highway.h>

#include <millrace/devices/cpu/vectors-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void widen_from(const T* from, std::int64_t count, float* to, float scale, float shift) {
  for_pieces(count, [&](auto piece) HWY_ATTR {
    Vector values;
    if constexpr (std::is_same_v<T, std::uint8_t>) {
      values = hn::ConvertTo(floats, hn::PromoteTo(hn::RebindToSigned<Floats>(), piece.load(from)));
    } else if constexpr (std::is_same_v<T, std::int32_t>) {
      values = hn::ConvertTo(floats, piece.load(from));
    } else {
      values = piece.read(from);
    }
    piece.store(hn::MulAdd(values, splat(scale), splat(shift)), to);
  });
}

void widen_run(const TensorView& from, std::int64_t first, std::int64_t count, float* to,
               float scale, float shift) {
  if (from.type == DType::u8) {
    widen_from(from.as<std::uint8_t>() + first, count, to, scale, shift);
  } else if (from.type == DType::i32) {
    widen_from(from.as<std::int32_t>() + first, count, to, scale, shift);
  } else if (from.type == DType::f16) {
    widen_from(from.as<hwy::float16_t>() + first, count, to, scale, shift);
  } else if (from.type == DType::bf16) {
    widen_from(from.as<hwy::bfloat16_t>() + first, count, to, scale, shift);
  } else {
    widen_from(from.as<float>() + first, count, to, scale, shift);
  }
}

template <class T>
void narrow_to(const float* from, std::int64_t count, T* to) {
  for_pieces(count, [&](auto piece) HWY_ATTR { piece.write(piece.load(from), to); });
}

void narrow_run(const float* from, std::int64_t count, const TensorView& to, std::int64_t first) {
  if (to.type == DType::f16) {
    narrow_to(from, count, to.as<hwy::float16_t>() + first);
  } else {
    narrow_to(from, count, to.as<hwy::bfloat16_t>() + first);
  }
}

void add_run(const float* left, const float* right, std::int64_t count, float* output) {
  for_pieces(count, [&](auto piece) HWY_ATTR {
    piece.store(hn::Add(piece.load(left), piece.load(right)), output);
  });
}

void relu_run(const float* input, std::int64_t count, float* output) {
  for_pieces(count,
             [&](auto piece) HWY_ATTR { piece.store(rectified(piece.load(input)), output); });
}

void relu_gradient_run(const float* output, const float* gradient, std::int64_t count,
                       float* result) {
  for_pieces(count, [&](auto piece) HWY_ATTR {
    const auto dead = hn::Le(piece.load(output), hn::Zero(floats));
    piece.store(hn::IfThenZeroElse(dead, piece.load(gradient)), result);
  });
}

void add_scaled_run(const float* values, float weight, std::int64_t count, float* sums) {
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    piece.store(hn::MulAdd(piece.load(values), splat(weight), piece.load(sums)), sums);
  });
}

/// `Random::at` in vectors, which is four times as fast. Each lane of `counters` holds
/// key + (index + 1) * golden_step.
template <class V>
HWY_INLINE V draw(V counters) {
  const hn::DFromV<V> tag;
  V bits = hn::Xor(counters, hn::ShiftRight<30>(counters));
  bits = hn::Mul(bits, hn::Set(tag, 0xbf58476d1ce4e5b9U));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<27>(bits)), hn::Set(tag, 0x94d049bb133111ebU));
  return hn::Xor(bits, hn::ShiftRight<31>(bits));
}

void dropout_run(const float* input, std::int64_t count, float* output, std::uint64_t key,
                 std::int64_t first, std::uint32_t threshold, float scale) {
  static_assert(HWY_IS_LITTLE_ENDIAN, "a draw's low half must come first");
  constexpr std::uint64_t golden_step = 0x9e3779b97f4a7c15U;
  const hn::Repartition<std::uint64_t, Floats> draws;
  const hn::RebindToUnsigned<Floats> halves;
  auto counters = hn::Add(hn::Mul(hn::Iota(draws, 1), hn::Set(draws, golden_step)),
                          hn::Set(draws, key + (first / 2 * golden_step)));
  for_pieces(count, [&](auto piece) HWY_ATTR {
    const auto dropped = hn::Lt(hn::BitCast(halves, draw(counters)), hn::Set(halves, threshold));
    const Vector scaled = hn::Mul(piece.load(input), splat(scale));
    piece.store(hn::IfThenZeroElse(hn::RebindMask(floats, dropped), scaled), output);
    counters = hn::Add(counters, hn::Set(draws, lanes / 2 * golden_step));
  });
}

void add_to_rows_run(const float* row, std::int64_t rows, std::int64_t width, float* matrix) {
  for (; rows > 0; --rows, matrix += width) {
    for_pieces(width, [=](auto piece) MILLRACE_INLINED {
      piece.store(hn::Add(piece.load(matrix), piece.load(row)), matrix);
    });
  }
}

void add_rows_run(const float* matrix, std::int64_t rows, std::int64_t width, float* sums) {
  // A few rows at a time, so that a tall matrix is read in the order in which it lies.
  constexpr std::int64_t band = 32;
  for (std::int64_t top = 0; top < rows; top += band) {
    const std::int64_t bottom = std::min(top + band, rows);
    for_pieces(width, [&](auto piece) HWY_ATTR {
      Vector sum = hn::Zero(floats);
      for (std::int64_t row = top; row < bottom; ++row) {
        sum = hn::Add(sum, piece.load(matrix + (row * width)));
      }
      piece.store(hn::Add(sum, piece.load(sums)), sums);
    });
  }
}

std::int64_t target() {
  return HWY_TARGET;
}

}  // namespace
}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::cpu {

HWY_EXPORT(widen_run);
HWY_EXPORT(narrow_run);
HWY_EXPORT(add_run);
HWY_EXPORT(relu_run);
HWY_EXPORT(relu_gradient_run);
HWY_EXPORT(add_scaled_run);
HWY_EXPORT(dropout_run);
HWY_EXPORT(add_to_rows_run);
HWY_EXPORT(add_rows_run);
HWY_EXPORT(target);

std::string instruction_set() {
  const std::int64_t chosen = HWY_DYNAMIC_DISPATCH(target)();
  return chosen == HWY_AVX3 ? "AVX-512" : hwy::TargetName(chosen);
}

std::string highway_version() {
  return std::to_string(HWY_MAJOR) + "." + std::to_string(HWY_MINOR) + "." +
         std::to_string(HWY_PATCH);
}

void loops::widen(const TensorView& from, std::int64_t first, std::int64_t count, float* to,
                  float scale, float shift) {
  HWY_DYNAMIC_DISPATCH(widen_run)(from, first, count, to, scale, shift);
}

void loops::narrow(const float* from, std::int64_t count, const TensorView& to,
                   std::int64_t first) {
  HWY_DYNAMIC_DISPATCH(narrow_run)(from, count, to, first);
}

void loops::add(const float* left, const float* right, std::int64_t count, float* output) {
  HWY_DYNAMIC_DISPATCH(add_run)(left, right, count, output);
}

void loops::relu(const float* input, std::int64_t count, float* output) {
  HWY_DYNAMIC_DISPATCH(relu_run)(input, count, output);
}

void loops::relu_gradient(const float* output, const float* gradient, std::int64_t count,
                          float* result) {
  HWY_DYNAMIC_DISPATCH(relu_gradient_run)(output, gradient, count, result);
}

void loops::add_scaled(const float* values, float weight, std::int64_t count, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_scaled_run)(values, weight, count, sums);
}

void loops::dropout(const float* input, std::int64_t count, float* output, std::uint64_t key,
                    std::int64_t first, std::uint32_t threshold, float scale) {
  HWY_DYNAMIC_DISPATCH(dropout_run)(input, count, output, key, first, threshold, scale);
}

void loops::add_to_rows(const float* row, std::int64_t rows, std::int64_t width, float* matrix) {
  HWY_DYNAMIC_DISPATCH(add_to_rows_run)(row, rows, width, matrix);
}

void loops::add_rows(const float* matrix, std::int64_t rows, std::int64_t width, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_rows_run)(matrix, rows, width, sums);
}

}  // namespace millrace::cpu
#endif
