#include "mocks/machine.hpp"

namespace millrace::mocks {

int& thread_device() {
  thread_local int device = -1;
  return device;
}

cudaError_t& last_error() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

cudaError_t report(cudaError_t error) {
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error() = error;
  return error;
}

cudaError_t health(int device) {
  return machine().crashed.contains(device) ? cudaErrorIllegalAddress : cudaSuccess;
}

int Call::current_device() const {
  if (thread_device() < 0) breach("wrong current device: this thread never called cudaSetDevice");
  return thread_device();
}

void Call::require_current(int device, const char* what) const {
  if (current_device() == device) return;
  breach("wrong current device: it is " + std::to_string(thread_device()) + ", but " + what +
         " belongs to device " + std::to_string(device));
}

void Call::require_no_half_launch(int device) const {
  for (const auto& [waiting, collectives] : machine().half_launched) {
    if (collectives == 0 || (device >= 0 && device != waiting)) continue;
    breach("this can deadlock, because a collective of device " + std::to_string(waiting) +
           " is half launched");
  }
}

cudaError_t Call::begin_as(const char* name, int device, cudaError_t injected) {
  for (Fault& fault : machine().faults) {
    if (fault.device != device || fault.call != name || fault.calls_left == 0) continue;
    if (--fault.calls_left > 0) continue;
    effect_ = fault.effect;
    if (fault.lasts) fault.calls_left = 1;
  }
  return effect_ == Effect::error ? injected : health(device);
}

}  // namespace millrace::mocks
