// Included once for each instruction set, in Highway's way: the guard toggles with the target.
#if defined(MILLRACE_CPU_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MILLRACE_CPU_VECTORS_INL
#undef MILLRACE_CPU_VECTORS_INL
#else
#define MILLRACE_CPU_VECTORS_INL
#endif

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <hwy/highway.h>

#include <millrace/devices/shape.hpp>

/// For a lambda that is the body of a loop.
#define MILLRACE_INLINED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats floats;
constexpr std::int64_t lanes = hn::MaxLanes(floats);

HWY_INLINE Vector splat(float value) {
  return hn::Set(floats, value);
}

/// x86's maximum would turn a NaN into 0.
template <class V>
HWY_INLINE V rectified(V values) {
  return hn::IfThenZeroElse(hn::Le(values, hn::Zero(hn::DFromV<V>())), values);
}

/// One vector's worth of elements from `index` on, of any type: all lanes, or the first `count`.
template <bool Whole>
struct Piece {
  std::int64_t index;
  std::size_t count = lanes;

  /// Lanes past the end are zero.
  template <class T>
  HWY_INLINE auto load(const T* run) const {
    const hn::Rebind<T, Floats> tag;
    if constexpr (Whole) {
      return hn::LoadU(tag, run + index);
    } else {
      return hn::LoadN(tag, run + index, count);
    }
  }

  template <class V, class T>
  HWY_INLINE void store(V values, T* run) const {
    const hn::Rebind<T, Floats> tag;
    if constexpr (Whole) {
      hn::StoreU(values, tag, run + index);
    } else {
      hn::StoreN(values, tag, run + index, count);
    }
  }

  /// The same from and to f32, for any real type.
  template <class T>
  HWY_INLINE Vector read(const T* run) const {
    if constexpr (std::is_same_v<T, float>) {
      return load(run);
    } else if constexpr (std::is_same_v<T, hwy::float16_t>) {
      // Where the processor cannot convert f16, Highway reads infinity and NaN as numbers from
      // 65,536 up.
      const Vector values = hn::PromoteTo(floats, load(run));
      return hn::IfThenElse(hn::Ge(hn::Abs(values), splat(0x1p16F)),
                            hn::Or(values, hn::Inf(floats)), values);
    } else {
      return hn::PromoteTo(floats, load(run));
    }
  }

  /// `read`, for a pass over a tensor that is too large for the caches.
  template <class T>
  HWY_INLINE Vector stream(const T* run) const {
    __builtin_prefetch(run + index + (4096 / sizeof(T)), 0, 2);
    return read(run);
  }

  template <class T>
  HWY_INLINE void write(Vector values, T* run) const {
    if constexpr (std::is_same_v<T, float>) {
      store(values, run);
    } else {
      store(hn::DemoteTo(hn::Rebind<T, Floats>(), values), run);
    }
  }

  /// `values`, with `filler` in the lanes past the end.
  HWY_INLINE Vector or_else(Vector values, float filler) const {
    return Whole ? values : hn::IfThenElse(hn::FirstN(floats, count), values, splat(filler));
  }
};

/// Calls `body(piece)` over `count` elements. The tail runs the same arithmetic as the rest, so a
/// result does not depend on where its element lies.
template <class Body>
HWY_INLINE void for_pieces(std::int64_t count, const Body& body) {
  std::int64_t index = 0;
  for (; index + lanes <= count; index += lanes) body(Piece<true>{index});
  if (index < count) body(Piece<false>{index, static_cast<std::size_t>(count - index)});
}

/// Calls `body` with a value of a real type.
template <class Body>
HWY_INLINE void with_type(DType type, const Body& body) {
  if (type == DType::f32) return body(0.0F);
  type == DType::bf16 ? body(hwy::bfloat16_t{}) : body(hwy::float16_t{});
}

/// The sum of one vector for each piece of a row. A lane's error grows with its terms, so every 32
/// pieces the lanes are emptied into an f64: a row may be a vocabulary, and a vector four lanes.
class RowSum {
 public:
  HWY_INLINE RowSum() : recent_(hn::Zero(floats)) {}

  template <bool Whole>
  HWY_INLINE void add(Piece<Whole> piece, Vector values) {
    keep(piece.index, hn::Add(recent_, values));
  }

  template <bool Whole>
  HWY_INLINE void add_product(Piece<Whole> piece, Vector left, Vector right) {
    keep(piece.index, hn::MulAdd(left, right, recent_));
  }

  HWY_INLINE float total() const {
    return static_cast<float>(earlier_ + hn::ReduceSum(floats, recent_));
  }

 private:
  HWY_INLINE void keep(std::int64_t index, Vector sums) {
    recent_ = sums;
    if (HWY_LIKELY((index + lanes) % (32 * lanes) != 0)) return;
    earlier_ += hn::ReduceSum(floats, recent_);
    recent_ = hn::Zero(floats);
  }

  Vector recent_;
  double earlier_ = 0;
};

}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
