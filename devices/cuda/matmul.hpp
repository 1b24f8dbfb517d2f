#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <vector>

#include <cublasLt.h>

#include <millrace/devices/cuda/gpu.hpp>
#include <millrace/devices/cuda/kernels/kernels.hpp>

namespace millrace::cuda {

/// One stream's matmuls, on cuBLASLt. Each kind of matmul is planned once.
class CublasLt {
 public:
  /// cuBLASLt works in the context's scratch memory, which has `workspace_bytes`.
  CublasLt(Gpu& gpu, const LaunchContext& context, std::size_t workspace_bytes);

  /// The device must be current.
  void enqueue(const Matmul& matmul);

 private:
  /// All that a plan depends on.
  struct Key {
    explicit Key(const Matmul& matmul);
    auto operator<=>(const Key&) const = default;

    std::array<std::int64_t, 4> extents;
    std::array<Matmul::Strides, 3> strides;
    std::array<DType, 2> types;
    std::array<bool, 2> transposed;
    cublasLtEpilogue_t epilogue;
    std::array<std::uint32_t, 5> alignments;  // left, right, output, bias, GELU's input
    bool same_on_replicas;
  };

  using Layout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> description;
    Layout left, right, output;
    /// Best first. One that fails its first execution is taken off.
    std::vector<cublasLtMatmulAlgo_t> algorithms;
    bool has_run = false;
    bool is_given_up = false;  // and the user has been told
  };

  void enqueue_with_gelu(const Matmul& matmul);
  void enqueue_with_bias(const Matmul& matmul);
  /// False, after a notice of the `fallback`, if no algorithm works.
  bool try_library(const Matmul& matmul, const char* fallback);
  Plan& plan_for(const Matmul& matmul);
  Plan make_plan(const Matmul& matmul, const Key& key) const;
  std::vector<cublasLtMatmulAlgo_t> find_algorithms(const Plan& plan, const Key& key) const;
  void put_fastest_first(Plan& plan, const Matmul& matmul) const;
  cublasStatus_t multiply(const Plan& plan, const cublasLtMatmulAlgo_t& algorithm,
                          const Matmul& matmul) const;

  Gpu& gpu_;
  LaunchContext context_;
  /// What cuBLASLt may use of the scratch memory. A small product in f32 comes after it.
  std::size_t room_;
  Handle<cublasLtHandle_t, cublasLtDestroy> library_;
  std::map<Key, Plan> plans_;
};

}  // namespace millrace::cuda
