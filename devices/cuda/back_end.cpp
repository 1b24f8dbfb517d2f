// The entry points of libmillrace_cuda.so.

#include <vector>

#include <cublasLt.h>
#include <fmt/format.h>

#include <millrace/base/environment.hpp>
#include <millrace/base/error.hpp>
#include <millrace/devices/backend/cuda_loader.hpp>
#include <millrace/devices/backend/cuda_versions.hpp>
#include <millrace/devices/cuda/cudnn/descriptor.hpp>
#include <millrace/devices/cuda/device.hpp>
#include <millrace/devices/cuda/gpu.hpp>

namespace millrace::cuda {
namespace {

std::string why_no_gpu(cudaError_t status) {
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    return fmt::format("no NVIDIA driver for CUDA {} is installed; install driver {} or newer",
                       CUDART_VERSION / 1000, backend::oldest_driver(CUDART_VERSION));
  }
  if (status == cudaErrorSystemDriverMismatch) {
    return "the NVIDIA driver's library and kernel module differ in version; restart the machine";
  }
  if (status != cudaSuccess && status != cudaErrorNoDevice) {
    return fmt::format("CUDA does not start ({}); see whether nvidia-smi works",
                       cudaGetErrorString(status));
  }
  if (is_in_environment("CUDA_VISIBLE_DEVICES")) {
    return fmt::format("no GPU is visible, with CUDA_VISIBLE_DEVICES set to \"{}\"; change that",
                       environment("CUDA_VISIBLE_DEVICES"));
  }
  return "the NVIDIA driver finds no GPU; see whether nvidia-smi lists one";
}

/// NCCL's first collectives load kernels and may allocate, which a step must not do. They also show
/// at once whether the GPUs can reach each other.
void warm_up(Communicators& communicators, const Devices& devices) {
  constexpr std::int64_t count = 1 << 16;
  std::vector<Tensor> buffers;
  for (const auto& device : devices) {
    buffers.push_back(device->allocate({count}, DType::f64));
    device->communication_stream().run(ops::Zero{buffers.back()});
    device->communication_stream().synchronize();
  }
  communicators.on_each_rank([&](std::size_t rank) {
    Stream& stream = devices[rank]->communication_stream();
    for (const DType type : {DType::bf16, DType::f32, DType::f64}) {
      stream.all_reduce({buffers[rank].data, {1}, type});
      stream.all_reduce({buffers[rank].data, {count}, type});
    }
    stream.synchronize();
  });
}

class BackEnd final : public backend::CudaBackEnd {
 public:
  int device_count() const override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess && count > 0) return count;
    throw InputError(why_no_gpu(status) + ", or pass --devices cpu");
  }

  std::string identity(int ordinal) const override { return uuid_of(ordinal); }

  bool has_peer_access(int ordinal, int other) const override {
    int can = 0;
    check(cudaDeviceCanAccessPeer(&can, ordinal, other), "asking for peer access");
    return can != 0;
  }

  Devices open(std::span<const int> ordinals, const DeviceOptions& options) const override {
    const auto communicators = std::make_shared<Communicators>(ordinals, options.ranks);
    Devices devices;
    for (std::size_t rank = 0; rank < ordinals.size(); ++rank) {
      devices.push_back(open_gpu(ordinals[rank], options, communicators, rank));
    }
    // The switch lets a machine with one GPU test the NCCL path.
    if (communicators->has_peers() || is_switched_on("MILLRACE_FORCE_NCCL")) {
      communicators->connect();
      warm_up(*communicators, devices);
    }
    communicators->set_timeout(options.timeout);
    return devices;
  }

  Versions versions() const override {
    int driver = 0;
    int runtime = 0;
    cudaDriverGetVersion(&driver);
    cudaRuntimeGetVersion(&runtime);
    const auto text = [](int version) {
      return version > 0 ? backend::cuda_version_text(version) : "unavailable";
    };
    return {{"CUDA driver", text(driver)},
            {"CUDA runtime", text(runtime)},
            {"cuBLASLt", backend::library_version_text(static_cast<int>(cublasLtGetVersion()))},
            {"cuDNN", cudnn::version()},
            {"NCCL", nccl_version()}};
  }
};

}  // namespace
}  // namespace millrace::cuda

const char* millrace_cuda_version() {
  return MILLRACE_VERSION;
}

const millrace::backend::CudaBackEnd* millrace_cuda_back_end() {
  static const millrace::cuda::BackEnd back_end;
  return &back_end;
}
