// Stands in for the parts of the library that need TBB, in which ThreadSanitizer reports races that
// are not there, and for the CUDA loader.

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/backend.hpp>
#include <millrace/devices/cpu/workers.hpp>

namespace millrace {

int usable_cores() {
  return 2;  // so that a lone replica hands its calls over
}

struct cpu::Workers::Arena {};

cpu::Workers::Workers(int /*threads*/) : threads_(1) {}

cpu::Workers::~Workers() = default;

void cpu::Workers::run(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  for (std::int64_t i = 0; i < count; ++i) body(i);
}

const char* cpu::workers_version() {
  return "none";
}

const backend::CudaBackEnd& backend::cuda_back_end() {
  throw InputError("this test program has no CUDA back end");
}

bool backend::may_have_gpu() {
  return false;
}

}  // namespace millrace
