#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <millrace/devices/backend/cuda_versions.hpp>
#include <millrace/devices/cuda/cudnn/limits.hpp>

namespace millrace::cuda::cudnn {
namespace {

/// The B200 and its kin. The RTX 50 series, which is 12, runs kernels like Ampere's.
bool is_data_centre_blackwell(const Platform& platform) {
  return platform.capability / 10 == 10;
}

/// These are the cases that NVIDIA's cudnn-frontend or Transformer Engine refuses or works around.
const char* limit_on_attention(const Problem& problem, const Platform& platform) {
  if (platform.capability < 80) return "cuDNN has no flash attention before compute capability 8.0";
  if (platform.version == 91000 || platform.version == 91001) {
    return "flash attention is faulty in cuDNN 9.10.0 and 9.10.1";
  }
  if (problem.pass == Pass::forward) return "";
  if (platform.version <= 91500 && problem.extents[2] % 128 != 0) {
    return "before cuDNN 9.15.1, flash attention's gradient needs a length that 128 divides";
  }
  // It leaves the empty half of its last tile of keys unmasked, which gives NaN if a query's scores
  // are all below -88.
  if (!problem.causal && platform.capability / 10 == 9 && problem.extents[2] % 128 == 64) {
    return "on this GPU unmasked flash attention's gradient is faulty at odd multiples of 64 "
           "tokens";
  }
  if (!problem.adds && platform.capability / 10 != 9) {
    return "on this GPU flash attention's gradient may not repeat, which --deterministic asks for";
  }
  return "";
}

}  // namespace

std::string limit_on(const Problem& problem, const Platform& platform) {
  if (platform.version < backend::oldest_cudnn) {
    return fmt::format(
        "cuDNN {} is too old (install {} or newer, and list its folder in MILLRACE_CUDA_PATH)",
        backend::library_version_text(platform.version),
        backend::library_version_text(backend::oldest_cudnn));
  }
  return problem.layer == Layer::attention ? limit_on_attention(problem, platform) : "";
}

float allowed_dropout(float probability, const Platform& platform) {
  if (!is_data_centre_blackwell(platform)) return probability;
  return std::min(std::round(probability * 16), 15.0F) / 16;
}

}  // namespace millrace::cuda::cudnn
