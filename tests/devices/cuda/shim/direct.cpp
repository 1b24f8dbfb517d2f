// A runtime for programs without the mocks: a launch runs at once, on ordinary memory.

#include <millrace/devices/cuda/check.hpp>

#include "shim/breach.hpp"
#include "shim/grid.hpp"

namespace millrace {

cudaError_t shim::submit(Launch launch, cudaStream_t /*stream*/) {
  check_limits(launch);
  run_grid(launch, BlockOrder::ascending);
  return cudaSuccess;
}

cudaError_t shim::look_up() {
  return cudaSuccess;
}

void cuda::check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) shim::breach(what);
}

}  // namespace millrace
