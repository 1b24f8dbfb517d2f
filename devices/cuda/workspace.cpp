#include <millrace/devices/cuda/capture.hpp>
#include <millrace/devices/cuda/workspace.hpp>

namespace millrace::cuda {

std::byte* Workspace::data() const {
  if (!memory_) return nullptr;
  if (Capture* capture = Capture::current()) capture->keep(memory_);
  return static_cast<std::byte*>(memory_->get());
}

void Workspace::resize(std::size_t bytes) {
  if (bytes == size_) return;
  Capture::forbid("run an op that was not warmed up and needs a larger workspace");
  if (memory_) check(cudaStreamSynchronize(stream_), "the GPU's work");
  memory_.reset();
  size_ = 0;
  if (bytes > 0) memory_ = std::make_shared<DeviceMemory>(gpu_.allocate(bytes));
  size_ = bytes;
}

}  // namespace millrace::cuda
