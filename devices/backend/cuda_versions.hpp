#pragma once

// The versions of NVIDIA's software that the back end works with, in NVIDIA's own numbering.

#include <string>

#include <fmt/format.h>

namespace millrace::backend {

constexpr int oldest_cuda = 12000;
/// The first that can plan for a described GPU, which is how its support is checked.
constexpr int oldest_cudnn = 90800;
constexpr int oldest_nccl = 22100;

/// The first driver for the major version of `cuda`.
constexpr int oldest_driver(int cuda) {
  return cuda < 13000 ? 525 : 580;
}

/// As "13.0", for 13000.
inline std::string cuda_version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

/// As "9.19.0", for 91900. cuBLASLt, cuDNN and NCCL all count so.
inline std::string library_version_text(int version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace millrace::backend
