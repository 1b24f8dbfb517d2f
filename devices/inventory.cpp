#include <millrace/devices/backend/backend.hpp>
#include <millrace/devices/inventory.hpp>

namespace millrace {

Versions cuda_library_versions() {
  gpu_count();  // to throw if there is none
  return backend::cuda_back_end().versions();
}

int gpu_count() {
  return backend::cuda_back_end().device_count();
}

bool has_peer_access(int gpu, int other) {
  return backend::cuda_back_end().has_peer_access(gpu, other);
}

}  // namespace millrace
