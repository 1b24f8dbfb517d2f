#include <cmath>
#include <numbers>

#include <millrace/base/error.hpp>
#include <millrace/devices/random.hpp>

namespace millrace {

std::uint64_t Random::below(std::uint64_t bound) {
  if (bound == 0) throw Error("cannot draw a number below 0");
  // Without the lowest 2^64 mod bound values, every remainder is equally likely.
  const std::uint64_t unfair = (0 - bound) % bound;
  std::uint64_t draw = next();
  while (draw < unfair) draw = next();
  return draw % bound;
}

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

}  // namespace millrace
