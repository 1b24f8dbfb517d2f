// When the back end times cuBLASLt's algorithms.

#include <algorithm>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include <millrace/devices/backend/services.hpp>
#include <millrace/devices/device.hpp>

#include "mocked.hpp"

namespace millrace::testing {
namespace {

/// With 1024 by 1024 results, these make the 2^29 multiplications from which a matmul is timed.
constexpr std::int64_t least_timed_rows = 512;

/// A weight's gradient on a GPU, with ones in all three tensors.
struct WeightGradient {
  explicit WeightGradient(std::int64_t rows, const DeviceOptions& options = {})
      : device(open_devices("cuda:1", options).front()), factor(ones({rows, 1024})) {}

  Tensor ones(const Shape& shape) const {
    Tensor tensor = device->allocate(shape, DType::f32);
    device->compute_stream().run(ops::Zero{tensor});
    device->compute_stream().run(ops::Convert{tensor, tensor, 1, 1});
    return tensor;
  }

  /// Returns how many matmuls it took. The host must wait exactly if there were trials.
  std::int64_t run(bool accumulate = false) const {
    const mocks::Counters before = mocks::counters();
    device->compute_stream().run(
        ops::LinearParameterGradient{factor, factor, gradient, {}, accumulate});
    const mocks::Counters after = mocks::counters();
    const std::int64_t products = after.products - before.products;
    CHECK((after.synchronizations > before.synchronizations) == (products > 1));
    return products;
  }

  std::shared_ptr<Device> device;
  Tensor factor;
  Tensor gradient = ones({1024, 1024});
};

TEST_CASE_METHOD(Mocked, "a matmul is timed once, if it is large and need not repeat") {
  const bool is_large = GENERATE(false, true);
  const bool deterministic = GENERATE(false, true);
  mocks::configure({.computes = false});
  const WeightGradient matmul(least_timed_rows - (is_large ? 0 : 1),
                              {.deterministic = deterministic});
  // Each of three algorithms is loaded, and then timed twice.
  CHECK(matmul.run() == (is_large && !deterministic ? (3 * 3) + 1 : 1));
  CHECK(matmul.run() == 1);
  CHECK_NOTHROW(matmul.device->synchronize());
}

TEST_CASE_METHOD(Mocked, "an algorithm that fails is not timed") {
  mocks::configure({.computes = false});
  const WeightGradient matmul(least_timed_rows);
  mocks::inject("error:cublasLtMatmul:1:1");
  CHECK(matmul.run() == (2 * 3) + 1);
  CHECK_NOTHROW(matmul.device->synchronize());
}

TEST_CASE_METHOD(Mocked, "a matmul is not timed while a graph is captured") {
  mocks::configure({.computes = false});
  const WeightGradient matmul(least_timed_rows);
  matmul.device->services().begin_recording();
  CHECK(matmul.run() == 1);
  CHECK(matmul.device->services().end_recording() != nullptr);
}

TEST_CASE_METHOD(Mocked, "a matmul that accumulates is not timed, and adds once") {
  const WeightGradient matmul(least_timed_rows);
  CHECK(matmul.run(true) == 1);
  std::vector<float> sums(matmul.gradient.elements());
  matmul.device->download(matmul.gradient, sums.data());
  CHECK(std::ranges::count(sums, 1 + least_timed_rows) == std::ssize(sums));
}

}  // namespace
}  // namespace millrace::testing
