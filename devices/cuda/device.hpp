#pragma once

#include <memory>

#include <millrace/devices/cuda/communicators.hpp>
#include <millrace/devices/device.hpp>

namespace millrace::cuda {

/// Opens the GPU that has this `rank` in `communicators`.
std::shared_ptr<Device> open_gpu(int ordinal, const DeviceOptions& options,
                                 const std::shared_ptr<Communicators>& communicators,
                                 std::size_t rank);

}  // namespace millrace::cuda
