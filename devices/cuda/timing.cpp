#include <algorithm>
#include <array>
#include <limits>

#include <millrace/devices/cuda/check.hpp>
#include <millrace/devices/cuda/handle.hpp>
#include <millrace/devices/cuda/timing.hpp>

namespace millrace::cuda {

float milliseconds_for(int ordinal, cudaStream_t stream, const std::function<void()>& work) {
  constexpr int runs = 2;
  const auto timing = [](cudaError_t status) { check(status, "timing a library's algorithms"); };
  std::array<EventHandle, runs + 1> marks;
  for (EventHandle& mark : marks) {
    mark = {ordinal,
            [&](cudaEvent_t* event) { timing(cudaEventCreateWithFlags(event, cudaEventDefault)); }};
  }
  timing(cudaEventRecord(marks[0].get(), stream));
  for (int run = 1; run <= runs; ++run) {
    work();
    timing(cudaEventRecord(marks[run].get(), stream));
  }
  timing(cudaEventSynchronize(marks[runs].get()));

  float least = std::numeric_limits<float>::max();
  for (int run = 1; run <= runs; ++run) {
    float time = 0;
    timing(cudaEventElapsedTime(&time, marks[run - 1].get(), marks[run].get()));
    least = std::min(least, time);
  }
  return least;
}

}  // namespace millrace::cuda
