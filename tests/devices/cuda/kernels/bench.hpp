#pragma once

// Tensors that end exactly where their heap blocks do, for a sanitizer to watch.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <millrace/devices/cuda/kernels/image_kernels.hpp>
#include <millrace/devices/cuda/kernels/sequence_kernels.hpp>

namespace millrace::testing {

template <class Function>
void with_elements(const TensorView& view, Function function) {
  switch (view.type) {
    case DType::u8:
      return function(view.span<std::uint8_t>());
    case DType::i32:
      return function(view.span<std::int32_t>());
    case DType::i64:
      return function(view.span<std::int64_t>());
    case DType::f16:
      return function(view.span<__half>());
    case DType::bf16:
      return function(view.span<__nv_bfloat16>());
    case DType::f32:
      return function(view.span<float>());
    case DType::f64:
      return function(view.span<double>());
  }
}

/// Whether every element is `expected`, to within a 16-bit rounding if it is not f32.
inline bool all_are(const TensorView& view, double expected) {
  const double tolerance = std::abs(expected) * (size_of(view.type) == 2 ? 0x1p-8 : 1e-6);
  bool all = true;
  with_elements(view, [&](auto elements) {
    for (const auto element : elements) {
      all = all && std::abs(static_cast<float>(element) - expected) <= tolerance;
    }
  });
  return all;
}

class Bench {
 public:
  /// Tensors start `offset` elements past an aligned address.
  explicit Bench(int offset = 0) : offset_(offset) {
    context_.scratch = allocate(cuda::LaunchContext::scratch_bytes);
  }

  TensorView make(const Shape& shape, DType type, float value = NAN) {
    const std::size_t lead = offset_ * size_of(type);
    const TensorView view{allocate(lead + (shape.elements() * size_of(type))) + lead, shape, type};
    with_elements(
        view, [&]<class T>(std::span<T> all) { std::ranges::fill(all, static_cast<T>(value)); });
    return view;
  }

  TensorView make(const ops::UpdateState& state) {
    return {new (allocate(sizeof(state))) ops::UpdateState(state), {sizeof(state)}, DType::u8};
  }

  const cuda::LaunchContext& context() const { return context_; }

  void misalign_next() { ++offset_; }

  template <class Op>
  void run(const Op& op) const {
    cuda::run(context_, op);
  }

  template <class Op>
  void run_in_workspace(const Op& op) {
    cuda::run(context_, op, reinterpret_cast<std::byte*>(allocate(cuda::workspace_bytes(op))));
  }

 private:
  char* allocate(std::size_t bytes) {
    void* block = nullptr;
    REQUIRE(posix_memalign(&block, 256, bytes) == 0);
    blocks_.emplace_back(block, std::free);
    return static_cast<char*>(block);
  }

  int offset_;
  cuda::LaunchContext context_;
  std::vector<std::shared_ptr<void>> blocks_;
};

inline DType any_real() {
  return GENERATE(DType::f32, DType::bf16, DType::f16);
}

}  // namespace millrace::testing
