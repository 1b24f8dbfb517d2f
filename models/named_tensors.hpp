#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <millrace/devices/tensor.hpp>

namespace millrace {

namespace detail {
/// Throws an `Error` that lists the names, if `name` is not among them.
std::size_t index_of_name(const std::vector<std::string>& names, std::string_view name);
/// Throws an `Error` if `name` is empty, or among them already.
void add_name(std::vector<std::string>& names, std::string name);
/// [samples, ...] to the [...] of the first.
TensorView first_sample(const TensorView& batch);
}  // namespace detail

/// One or more tensors, in order and by name. It is also its first one, and a lone tensor converts
/// to it, so code for one input, output or target needs no names.
template <class T>
class Named : public T {
 public:
  struct Entry {
    std::string name;
    T value;
  };

  Named() = default;
  Named(std::initializer_list<Entry> entries) {
    for (const Entry& entry : entries) add(entry.name, entry.value);
  }
  // NOLINTBEGIN(google-explicit-constructor): whatever makes a T makes one of these
  Named(T only) : T(std::move(only)) {}
  Named(void* data, const Shape& shape, DType type = DType::f32)
    requires std::same_as<T, TensorView>
      : T{data, shape, type} {}
  Named(Tensor tensor, int entry = -1)
    requires requires(T value) { value.entry; }
      : T{std::move(tensor), entry} {}
  // NOLINTEND(google-explicit-constructor)

  /// The first call replaces a lone tensor that has no name.
  void add(std::string name, T value) {
    detail::add_name(names_, std::move(name));
    (names_.size() == 1 ? at(0) : others_.emplace_back()) = std::move(value);
  }

  std::size_t size() const { return 1 + others_.size(); }
  /// Empty for a lone tensor that has none.
  std::string name(std::size_t index) const { return names_.empty() ? "" : names_.at(index); }
  const T& at(std::size_t index) const { return index == 0 ? *this : others_.at(index - 1); }
  T& at(std::size_t index) { return index == 0 ? *this : others_.at(index - 1); }

  bool contains(std::string_view name) const { return std::ranges::count(names_, name) > 0; }
  /// These throw an `Error` that lists the names, if there is no such tensor.
  std::size_t index_of(std::string_view name) const { return detail::index_of_name(names_, name); }
  const T& operator[](std::string_view name) const { return at(index_of(name)); }
  T& operator[](std::string_view name) { return at(index_of(name)); }

  /// `change(tensor)` of each, in order, under the same names.
  template <class To, class Change>
  Named<To> map(const Change& change) const {
    Named<To> result(To(change(at(0))));
    result.names_ = names_;
    for (const T& other : others_) result.others_.push_back(change(other));
    return result;
  }

 private:
  template <class>
  friend class Named;

  std::vector<std::string> names_;
  std::vector<T> others_;
};

using NamedTensors = Named<TensorView>;

/// One sample's part of a named tensor.
struct TensorShape {
  std::string name;
  Shape shape;
  DType type = DType::f32;
  /// In evaluation and prediction, where that differs from `shape`.
  std::optional<Shape> evaluation;
};

/// One of a model's outputs, on the host.
struct OutputValues {
  std::string name;
  /// Of one sample.
  Shape shape;
  std::vector<float> values;
};

}  // namespace millrace
