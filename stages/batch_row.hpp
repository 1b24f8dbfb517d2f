#pragma once

#include <cstdint>
#include <ranges>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <millrace/models/named_tensors.hpp>

namespace millrace {

namespace detail {

class BatchAssembler;

template <class T>
constexpr DType type_of() {
  if (std::is_same_v<T, float>) return DType::f32;
  if (std::is_same_v<T, double>) return DType::f64;
  static_assert(std::is_floating_point_v<T> ? sizeof(T) <= 8
                                            : sizeof(T) == 1 || sizeof(T) == 4 || sizeof(T) == 8,
                "a tensor holds bytes, 32-bit or 64-bit integers, floats or doubles");
  return sizeof(T) == 1 ? DType::u8 : sizeof(T) == 4 ? DType::i32 : DType::i64;
}

}  // namespace detail

/// One sample's place in a batch's inputs, or in its targets, for `pack_sample`. It is also the
/// view of the first of them. Where there are several, each must be written by its name.
class BatchRow : public TensorView {
 public:
  /// To write in place.
  const TensorView& operator[](std::string_view name);

  /// Copies a number, or a flat range of as many numbers as the tensor has. Their type must be the
  /// tensor's, but floats are rounded for bf16 and f16.
  template <class T>
  void set(std::string_view name, const T& values) {
    if constexpr (std::ranges::contiguous_range<T>) {
      copy(name, std::ranges::data(values), std::ranges::ssize(values),
           detail::type_of<std::ranges::range_value_t<T>>());
    } else {
      static_assert(std::is_arithmetic_v<T>, "set takes a number, or a range of numbers");
      copy(name, &values, 1, detail::type_of<T>());
    }
  }

 private:
  friend class detail::BatchAssembler;

  /// At the first row of `batch`.
  explicit BatchRow(const NamedTensors& batch);

  void copy(std::string_view name, const void* values, std::int64_t count, DType type);
  void advance();
  bool is_used_by_name() const;
  void expect_all_written() const;

  NamedTensors row_;
  std::vector<bool> is_written_;
};

}  // namespace millrace
