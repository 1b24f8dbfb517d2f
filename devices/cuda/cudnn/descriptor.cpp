#include <array>

#include <fmt/format.h>

#include <millrace/devices/backend/cuda_versions.hpp>
#include <millrace/devices/cuda/cudnn/descriptor.hpp>

static_assert(CUDNN_VERSION >= millrace::backend::oldest_cudnn,
              "these headers of cuDNN are too old; set CUDNN_ROOT");

namespace millrace::cuda::cudnn {
namespace {

constexpr cudnnStatus_t out_of_memory = CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;

}  // namespace

std::string version() {
  return backend::library_version_text(static_cast<int>(cudnnGetVersion()));
}

void check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  const std::string message =
      fmt::format("{} failed in cuDNN: {} ({})", what, cudnnGetErrorString(status),
                  detail[0] != 0 ? detail.data() : "CUDNN_LOGLEVEL_DBG=2 prints the cause");
  if (status == out_of_memory) {
    throw OutOfMemory(message + "; use a smaller --batch-size, or split it with --accumulate");
  }
  throw Refusal(message);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type, int ordinal)
    : handle_(ordinal, [&](cudnnBackendDescriptor_t* made) {
        check(cudnnBackendCreateDescriptor(type, made));
      }) {}

Descriptor& Descriptor::set(Name name, Type type, std::size_t count, const void* values) {
  check(cudnnBackendSetAttribute(get(), name, type, static_cast<std::int64_t>(count), values));
  return *this;
}

Descriptor& Descriptor::set(Name name, std::initializer_list<std::int64_t> values) {
  return set(name, CUDNN_TYPE_INT64, values.size(), values.begin());
}

Descriptor& Descriptor::link(Name name, cudnnBackendDescriptor_t other) {
  return other == nullptr ? *this : set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other);
}

void Descriptor::finalize() {
  check(cudnnBackendFinalize(get()));
}

bool Descriptor::try_finalize() {
  const cudnnStatus_t status = cudnnBackendFinalize(get());
  if (status == out_of_memory) check(status, "planning");
  return status == CUDNN_STATUS_SUCCESS;
}

std::size_t Descriptor::read(Name name, Type type, std::size_t room, void* values) const {
  std::int64_t count = 0;
  check(
      cudnnBackendGetAttribute(get(), name, type, static_cast<std::int64_t>(room), &count, values),
      "planning");
  return static_cast<std::size_t>(count);
}

}  // namespace millrace::cuda::cudnn
