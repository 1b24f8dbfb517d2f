#include <cstring>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/services.hpp>
#include <millrace/devices/device.hpp>

namespace millrace {
namespace {

// An empty tensor still gets an address, since a null view means "none".
std::size_t bytes_for(const Shape& shape, DType type) {
  return std::max<std::size_t>(TensorView{nullptr, shape, type}.bytes(), 1);
}

Tensor tensor_over(const std::shared_ptr<void>& memory, const Shape& shape, DType type) {
  return {{memory.get(), shape, type}, memory};
}

}  // namespace

void Device::check_supports(DType type) const {
  if (supports(type)) return;
  throw InputError(name() + " (" + description() + ") has no " + to_string(type) +
                   "; use --precision fp16");
}

Tensor Device::allocate(const Shape& shape, DType type) {
  return tensor_over(allocate_bytes(bytes_for(shape, type)), shape, type);
}

Tensor Device::allocate_pinned(const Shape& shape, DType type) {
  return tensor_over(allocate_pinned_bytes(bytes_for(shape, type)), shape, type);
}

void Device::upload(const void* from, const TensorView& to) {
  if (to.bytes() == 0) return;
  const Tensor staging = allocate_pinned(to.shape, to.type);
  std::memcpy(staging.data, from, to.bytes());
  compute_stream().copy(staging, to);
  compute_stream().synchronize();
}

void Device::download(const TensorView& from, void* to) {
  if (from.bytes() == 0) return;
  const Tensor staging = allocate_pinned(from.shape, from.type);
  compute_stream().copy(from, staging);
  compute_stream().synchronize();
  std::memcpy(to, staging.data, from.bytes());
}

backend::Services& Device::services() {
  static backend::Services none;
  return none;
}

void Device::synchronize() {
  copy_stream().synchronize();
  compute_stream().synchronize();
  communication_stream().synchronize();
}

}  // namespace millrace
