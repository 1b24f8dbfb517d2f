// Included once for each instruction set, in Highway's way: the guard toggles with the target.
#if defined(MILLRACE_CPU_COMPLEX_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MILLRACE_CPU_COMPLEX_INL
#undef MILLRACE_CPU_COMPLEX_INL
#else
#define MILLRACE_CPU_COMPLEX_INL
#endif

#include <array>
#include <numbers>

#include <hwy/highway.h>

#include <millrace/devices/cpu/vectors-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {

/// A complex number in each lane.
struct Part {
  Vector real, imaginary;
};

template <int Count>
using Parts = std::array<Part, Count>;

constexpr hn::RebindToUnsigned<Floats> words;
using Words = hn::Vec<hn::RebindToUnsigned<Floats>>;

/// As a `loops::Complex`. Halves round away from zero.
HWY_INLINE Words packed(Vector real, Vector imaginary) {
  const Words half = hn::Set(words, 0x8000);
  const Words low = hn::ShiftRight<16>(hn::Add(hn::BitCast(words, real), half));
  return hn::OrAnd(low, hn::Add(hn::BitCast(words, imaginary), half), hn::Set(words, 0xffff0000));
}

/// Angles count 64ths of a turn.
constexpr int quarter_turn = 16;

consteval float cosine_of(int angle) {
  const double x = angle * std::numbers::pi / (2 * quarter_turn);
  double sum = 0;
  double term = 1;
  for (int power = 2; power < 40; power += 2) {
    sum += term;
    term *= -x * x / (power * (power - 1));
  }
  return static_cast<float>(sum);
}

/// (low, high) becomes (low + root * high, low - root * high). The inverse also doubles both.
template <bool Inverse, int Angle>
HWY_INLINE void butterfly(Part& low, Part& high) {
  const Vector cosine = splat(cosine_of(Angle));
  const Vector sine = splat(cosine_of(Angle - quarter_turn));
  const Part a = low;
  const Part b = high;
  if constexpr (Inverse || Angle == 0) {
    low = {hn::Add(a.real, b.real), hn::Add(a.imaginary, b.imaginary)};
    high = {hn::Sub(a.real, b.real), hn::Sub(a.imaginary, b.imaginary)};
    if constexpr (Angle == quarter_turn) {
      high = {high.imaginary, hn::Sub(b.real, a.real)};
    } else if constexpr (Angle != 0) {
      high = {hn::MulAdd(high.imaginary, sine, hn::Mul(high.real, cosine)),
              hn::NegMulAdd(high.real, sine, hn::Mul(high.imaginary, cosine))};
    }
  } else if constexpr (Angle == quarter_turn) {
    low = {hn::Sub(a.real, b.imaginary), hn::Add(a.imaginary, b.real)};
    high = {hn::Add(a.real, b.imaginary), hn::Sub(a.imaginary, b.real)};
  } else {
    low = {hn::NegMulAdd(b.imaginary, sine, hn::MulAdd(b.real, cosine, a.real)),
           hn::MulAdd(b.real, sine, hn::MulAdd(b.imaginary, cosine, a.imaginary))};
    high = {hn::MulSub(a.real, splat(2), low.real),
            hn::MulSub(a.imaginary, splat(2), low.imaginary)};
  }
}

/// Turns a polynomial modulo x^Count - e^(i Angle) into its values at that one's roots, in an order
/// of its own. The inverse gives `Count` times the polynomial.
template <bool Inverse, int Count, int Angle>
HWY_INLINE void butterflies(Part* parts) {
  if constexpr (Count > 1) {
    constexpr int half = Count / 2;
    const auto pair_halves = [&]() MILLRACE_INLINED {
      HWY_UNROLL(16)
      for (int i = 0; i < half; ++i) butterfly<Inverse, Angle / 2>(parts[i], parts[i + half]);
    };
    if constexpr (!Inverse) pair_halves();
    butterflies<Inverse, half, Angle / 2>(parts);
    butterflies<Inverse, half, (Angle / 2) + (2 * quarter_turn)>(parts + half);
    if constexpr (Inverse) pair_halves();
  }
}

}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
