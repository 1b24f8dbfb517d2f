#include <algorithm>
#include <functional>
#include <numeric>

#include <fmt/ranges.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/shape.hpp>

namespace millrace {
namespace {

struct TypeFacts {
  const char* name;
  std::size_t size;
};

constexpr std::array<TypeFacts, 7> type_facts{
    {{"u8", 1}, {"i32", 4}, {"i64", 8}, {"f16", 2}, {"bf16", 2}, {"f32", 4}, {"f64", 8}}};

std::int64_t checked_extent(std::int64_t extent) {
  if (extent < 0) throw Error("a shape cannot have the extent " + std::to_string(extent));
  return extent;
}

void check_rank(std::size_t rank) {
  if (rank > Shape::max_rank) {
    throw Error("a shape has at most " + std::to_string(Shape::max_rank) + " axes, not " +
                std::to_string(rank));
  }
}

}  // namespace

std::size_t size_of(DType type) {
  return type_facts.at(static_cast<std::size_t>(type)).size;
}

std::string to_string(DType type) {
  return type_facts.at(static_cast<std::size_t>(type)).name;
}

Shape::Shape(std::initializer_list<std::int64_t> extents)
    : Shape(std::span(extents.begin(), extents.size())) {}

Shape::Shape(std::span<const std::int64_t> extents) : rank_(static_cast<int>(extents.size())) {
  check_rank(extents.size());
  std::ranges::transform(extents, extents_.begin(), checked_extent);
}

std::size_t Shape::index_of(int axis) const {
  if (axis < -rank_ || axis >= rank_) {
    throw Error("the shape " + to_string(*this) + " has no axis " + std::to_string(axis));
  }
  return axis < 0 ? axis + rank_ : axis;
}

std::int64_t Shape::operator[](int axis) const {
  return extents_[index_of(axis)];
}

std::int64_t Shape::elements() const {
  return std::accumulate(extents_.begin(), extents_.begin() + rank_, std::int64_t{1},
                         std::multiplies{});
}

Shape Shape::with(int axis, std::int64_t extent) const {
  Shape changed = *this;
  changed.extents_[index_of(axis)] = checked_extent(extent);
  return changed;
}

Shape Shape::batched(std::int64_t rows) const {
  check_rank(extents().size() + 1);
  Shape longer{rows};
  std::ranges::copy(extents(), longer.extents_.begin() + 1);
  longer.rank_ = rank_ + 1;
  return longer;
}

std::string to_string(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape.extents(), ", "));
}

}  // namespace millrace
