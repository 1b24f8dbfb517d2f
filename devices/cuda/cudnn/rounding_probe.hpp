#pragma once

#include <millrace/devices/cuda/cudnn/library.hpp>
#include <millrace/devices/cuda/kernels/kernels.hpp>

namespace millrace::cuda::cudnn {

/// Tries the plans of a 16-bit convolution that adds to its result. Some round the product first,
/// and no note of theirs says so. The device must be current.
class RoundingProbe {
 public:
  /// It allocates at its first use.
  RoundingProbe(Gpu& gpu, const LaunchContext& context, const Problem& problem);

  bool rounds_once(const Library& library, const Plan& plan);
  /// Memory like the problem's result, which is the caller's between probes.
  const TensorView& result() { return (pass_ == Pass::forward ? output_ : input_).get(); }

 private:
  Gpu& gpu_;
  LaunchContext context_;
  Pass pass_;
  StandIn input_, weight_, output_;
  PinnedMemory sample_;
};

}  // namespace millrace::cuda::cudnn
