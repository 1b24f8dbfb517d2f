#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include <millrace/devices/cpu/matmul.hpp>
#include <millrace/devices/cpu/scratch.hpp>
#include <millrace/devices/cpu/sliding.hpp>
#include <millrace/devices/cpu/workers.hpp>

namespace millrace::cpu {

/// oneDNN on a replica's workers. Each primitive is built once, and all share `Slot::work`.
class OneDnn {
 public:
  OneDnn(Workers& workers, Scratch& scratch);
  ~OneDnn();

  /// Without the ReLU, since oneDNN's turns NaN into 0.
  void run(const Matmul& matmul);
  void run(const ConvolutionJob& job);

  /// The kernel that oneDNN picks, as "brg_conv_fwd:avx2". These read no tensor.
  std::string implementation(const Matmul& matmul);
  std::string implementation(const ConvolutionJob& job);

  /// What `run` takes of `Slot::work`. These build no primitive.
  static std::int64_t work_floats(const Matmul& matmul, int threads);
  static std::int64_t work_floats(const ConvolutionJob& job, int threads);

  /// How many primitives have been built. Safe from any thread.
  std::int64_t plans() const { return plans_; }

 private:
  class Library;

  template <class Job, class Use>
  auto with_plan(const Job& job, const Use& use);

  Workers* workers_;
  Scratch* scratch_;
  std::unique_ptr<Library> library_;  // made at its first use
  std::atomic<std::int64_t> plans_ = 0;
};

std::string onednn_version();

}  // namespace millrace::cpu
