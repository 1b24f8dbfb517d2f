#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/tensor.hpp>

namespace millrace {

TensorView TensorView::rows(std::int64_t first, std::int64_t count) const {
  if (first < 0 || count < 0 || first + count > shape[0]) {
    throw Error(fmt::format("{} has no rows {} to {}", to_string(*this), first, first + count));
  }
  return slice(first * shape.with(0, 1).elements(), shape.with(0, count));
}

TensorView TensorView::slice(std::int64_t offset, const Shape& part) const {
  if (offset < 0 || offset + part.elements() > elements()) {
    throw Error(
        fmt::format("{} has no slice {} at offset {}", to_string(*this), to_string(part), offset));
  }
  return {as<std::byte>() + (static_cast<std::size_t>(offset) * size_of(type)), part, type};
}

TensorView TensorView::reshaped(const Shape& other) const {
  if (other.elements() != elements()) {
    throw Error("cannot reshape " + to_string(*this) + " to " + to_string(other));
  }
  return {data, other, type};
}

std::string to_string(const TensorView& view) {
  return view ? to_string(view.type) + to_string(view.shape) : "none";
}

}  // namespace millrace
