// How the CUDA back end plans on cuDNN, checked on the mocks.

#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/devices/device.hpp>

#include "mocks/control.hpp"
#include "support/files.hpp"

namespace millrace {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::MessageMatches;

/// Ones on a mocked GPU, for a convolution's three passes and attention's two. Attention's plans
/// are compiled, and in f32 it has none.
class Stem {
 public:
  explicit Stem(DType real, const DeviceOptions& options = {}, const mocks::Settings& settings = {})
      : device_(open_mocked(options, settings)), real_(real) {
    earlier_handler_ =
        set_notice_handler([&](const std::string& text) { notices.push_back(text); });
  }
  Stem(const Stem&) = delete;
  Stem& operator=(const Stem&) = delete;
  ~Stem() { set_notice_handler(earlier_handler_); }

  void step(std::int64_t samples = 2, bool accumulate = false) const {
    Stream& stream = device_->compute_stream();
    const auto part = [=](const Tensor& tensor) { return tensor.rows(0, samples); };
    const ops::Window filter{3, 3, 1, 0};
    const ops::Attention attention{part(projections_), part(attended_), part(log_sums_)};
    stream.run(ops::Convolution{part(input_), weight_, {}, part(sums_), filter});
    stream.run(attention);
    stream.run(ops::AttentionGradient{attention, part(attended_), part(projection_gradient_)});
    stream.run(ops::ConvolutionInputGradient{part(output_gradient_), wide_weight_,
                                             part(input_gradient_), filter, accumulate});
    stream.run(ops::ConvolutionParameterGradient{
        part(sums_), part(input_), weight_gradient_, {}, filter, accumulate});
  }

  /// The convolution's gradients are what so many samples give on top of `start`.
  void check_gradients(float start, float samples) const {
    CHECK(values_of(weight_gradient_) == std::vector<float>(8 * 27, start + (samples * 16 * 27)));
    const std::vector<float> inputs = values_of(input_gradient_);
    CHECK(inputs.front() + inputs.back() == (2 * start) + (samples * 8));  // a corner of each image
    // The first token's value is all of its own output, and half of the second's.
    CHECK(std::abs(values_of(projection_gradient_)[16] - 1.5F) < 1e-5F);
  }

  /// A tensor in the stem's real type.
  Tensor reals(const Shape& shape, const std::vector<float>& values) const {
    const Tensor wide = device_->allocate(shape, DType::f32);
    Tensor tensor = device_->allocate(shape, real_);
    device_->upload(values.data(), wide);
    device_->compute_stream().run(ops::Convert{wide, tensor});
    device_->synchronize();
    return tensor;
  }

  std::vector<float> values_of(const Tensor& tensor) const {
    std::vector<float> values(tensor.elements());
    const Tensor wide = device_->allocate(tensor.shape, DType::f32);
    device_->compute_stream().run(ops::Convert{tensor, wide});
    device_->download(wide, values.data());
    return values;
  }

  Device& device() const { return *device_; }

  std::vector<std::string> notices;

 private:
  static std::shared_ptr<Device> open_mocked(const DeviceOptions& options,
                                             const mocks::Settings& settings) {
    setenv("MILLRACE_CUDA_BACK_END", MOCKED_BACK_END, 1);
    mocks::reset();
    mocks::configure(settings);
    return open_devices("cuda:1", options).front();
  }

  Tensor ones(const Shape& shape, DType type) const {
    const Tensor bytes = device_->allocate(shape, DType::u8);
    Tensor tensor = device_->allocate(shape, type);
    device_->compute_stream().run(ops::Zero{bytes});
    device_->compute_stream().run(ops::Convert{bytes, tensor, 1, 1});
    return tensor;
  }

  std::shared_ptr<Device> device_;
  DType real_;
  NoticeHandler earlier_handler_;
  Tensor input_ = ones({2, 6, 6, 3}, real_);
  Tensor weight_ = ones({8, 3, 3, 3}, real_);
  Tensor weight_gradient_ = ones(weight_.shape, DType::f32);
  Tensor sums_ = ones({2, 4, 4, 8}, real_);
  Tensor output_gradient_ = ones(sums_.shape, real_);
  Tensor wide_weight_ = ones({8, 3, 3, 8}, real_);
  Tensor input_gradient_ = ones({2, 6, 6, 8}, real_);
  Tensor projections_ = ones({2, 2, 3, 8}, real_);
  Tensor projection_gradient_ = ones(projections_.shape, real_);
  Tensor attended_ = ones({2, 2, 1, 8}, real_);
  Tensor log_sums_ = ones({2, 1, 2}, DType::f32);
};

TEST_CASE("once each batch size has run, cuDNN's layers neither plan, allocate nor wait") {
  const DType real = GENERATE(DType::f32, DType::bf16);
  const Stem stem(real);
  for (const bool accumulate : {true, false}) {
    for (const int samples : {1, 2}) stem.step(samples, accumulate);
  }
  const mocks::Counters before = mocks::counters();
  const DeviceCounters own = stem.device().counters();
  for (const int samples : {1, 2, 1}) stem.step(samples, true);
  const mocks::Counters after = mocks::counters();
  CHECK(after.plans == before.plans);
  CHECK(after.allocations == before.allocations);
  CHECK(after.frees == before.frees);
  CHECK(after.synchronizations == before.synchronizations);
  CHECK(stem.device().counters() == own);
  CHECK(after.executions - before.executions == 3 * (real == DType::f32 ? 3 : 5));
  stem.check_gradients(0, 6);
  CHECK(stem.notices.empty());
}

TEST_CASE("candidates are timed unless the run is deterministic, and no trial is accumulated") {
  const bool deterministic = GENERATE(false, true);
  const bool tf32 = GENERATE(false, true);
  const Stem stem(DType::f32, {.tf32 = tf32, .deterministic = deterministic});
  const mocks::Counters before = mocks::counters();
  stem.step(2, true);
  stem.check_gradients(1, 2);
  const mocks::Counters after = mocks::counters();
  // Each of three plans has its trial, and then its run.
  CHECK((after.executions - before.executions == 6) == deterministic);
  CHECK((after.varying_executions == before.varying_executions) == deterministic);
  CHECK((after.tf32_executions > before.tf32_executions) == tf32);
  CHECK(after.narrowed_executions == before.narrowed_executions);
}

// In bf16, 17 * 17 rounds to 288. A deterministic run takes the first engine that it accepts.

TEST_CASE("an engine that rounds a product before it adds the bias is passed over") {
  const std::int64_t out = GENERATE(8, 7);
  const Stem stem(DType::bf16, {.deterministic = true});
  const auto filled = [&](const Shape& shape, float value) {
    return stem.reals(shape, std::vector(shape.elements(), value));
  };
  const Tensor input = filled({1, 1, 1, 1}, 17);
  const Tensor weight = filled({out, 1, 1, 1}, 17);
  const Tensor bias = filled({out}, -288);
  const Tensor output = filled({1, 1, 1, out}, 0);
  stem.device().compute_stream().run(ops::Convolution{input, weight, bias, output});
  CHECK(stem.values_of(output) == std::vector<float>(out, 1));
  CHECK(stem.notices.empty());
}

TEST_CASE("the weight's gradient of a stem of patches keeps its partial sums in f32") {
  const Stem stem(DType::bf16, {.deterministic = true});
  const Tensor input = stem.reals({2, 1, 2, 1}, {17, 17, 288, 288});
  const Tensor output_gradient = stem.reals({2, 1, 1, 1}, {17, -1});
  const Tensor gradient = stem.device().allocate({1, 1, 2, 1}, DType::f32);
  stem.device().compute_stream().run(
      ops::ConvolutionParameterGradient{output_gradient, input, gradient, {}, {1, 2, 2, 0}});
  CHECK(stem.values_of(gradient) == std::vector<float>{1, 1});
}

TEST_CASE("each lack of a cuDNN engine is announced once, and the results stand") {
  const auto [engines, count, words] = GENERATE(table<mocks::Engines, std::size_t, const char*>(
      {{mocks::Engines::convolutions, 2, "a plain path"},
       {mocks::Engines::fallback, 5, "only a fallback engine"}}));
  const Stem stem(DType::bf16, {}, {.engines = engines});
  stem.step();
  stem.step();
  stem.check_gradients(0, 2);
  CHECK(stem.notices.size() == count);
  for (const std::string& text : stem.notices) CHECK_THAT(text, ContainsSubstring(words));
}

TEST_CASE("a convolution that cuDNN cannot run fails the device with the cause") {
  const auto [settings, words] = GENERATE(table<mocks::Settings, const char*>(
      {{{.engines = mocks::Engines::none}, "no engine for the convolution of f16[2, 6, 4, 16]"},
       {{.cudnn_version = 90701}, "cuDNN 9.7.1 is too old (install 9.8.0"}}));
  const Stem stem(DType::f16, {}, settings);
  stem.step();
  CHECK_THROWS_WITH(stem.device().synchronize(), ContainsSubstring(words));
}

TEST_CASE("a failed cuDNN call fails the device, and leaves no descriptor behind") {
  const std::int64_t before = mocks::counters().live_descriptors;
  {
    const Stem stem(DType::bf16);
    mocks::inject(GENERATE("error:cudnnCreate:1:1", "error:cudnnBackendExecute:1:2+",
                           "crash:cudnnBackendExecute:1:2"));
    stem.step();
    CHECK_THROWS_WITH(stem.device().synchronize(), ContainsSubstring("cuda:1"));
  }
  CHECK(mocks::counters().live_descriptors == before);
}

TEST_CASE("a plan that fails its first execution is passed over, whichever it is") {
  const bool deterministic = GENERATE(false, true);
  // So many executions from the start are trials: see the next case for the others.
  const int execution = deterministic ? GENERATE(1, 3, 5, 7, 9) : GENERATE(1, 2);
  CAPTURE(deterministic, execution);
  const Stem stem(DType::bf16, {.deterministic = deterministic});
  mocks::inject("error:cudnnBackendExecute:1:" + std::to_string(execution));
  stem.step(2, true);
  stem.step(2, true);
  stem.check_gradients(1, 4);
}

TEST_CASE("a plan that has worked and then fails is an error") {
  const Stem stem(DType::bf16);
  stem.step();
  mocks::inject("error:cudnnBackendExecute:1:1");
  stem.step();
  CHECK_THROWS_WITH(stem.device().synchronize(), ContainsSubstring("running a plan"));
}

TEST_CASE("a T4 convolves in fp16, and attends on the plain path") {
  const Stem stem(DType::f16, {}, {.capability = 75});
  stem.step();
  stem.check_gradients(0, 2);
  REQUIRE(stem.notices.size() == 1);
  CHECK_THAT(stem.notices[0],
             ContainsSubstring("capability 8.0") && ContainsSubstring("a plain path"));
}

TEST_CASE("compiled plans are loaded at the next start, unless their files are damaged") {
  const testing::ScratchFolder cache;
  setenv("MILLRACE_CACHE", cache.path().c_str(), 1);
  const auto loaded_by_a_start = [](int cudnn_version = 91900) {
    const std::int64_t before = mocks::counters().loaded_plans;
    const Stem stem(DType::bf16, {}, {.cudnn_version = cudnn_version, .serializes = true});
    stem.step();
    stem.check_gradients(0, 2);
    return mocks::counters().loaded_plans - before;
  };
  CHECK(loaded_by_a_start() == 0);
  CHECK(loaded_by_a_start() == 2);  // both passes of attention
  const std::filesystem::path file = *std::filesystem::directory_iterator(cache / "cudnn");
  std::filesystem::resize_file(file, file_size(file) - 1);
  CHECK(loaded_by_a_start() == 1);
  CHECK(loaded_by_a_start() == 2);
  CHECK(loaded_by_a_start(91501) == 0);

  // A loaded plan that fails is compiled again. The third execution is attention's trial.
  const auto compiled_by_a_start = [](const char* fault) {
    const std::int64_t before = mocks::counters().plans;
    const Stem stem(DType::bf16, {.deterministic = true}, {.serializes = true});
    mocks::inject(fault);
    stem.step();
    stem.check_gradients(0, 2);
    CHECK(stem.notices.empty());
    return mocks::counters().plans - before;
  };
  compiled_by_a_start("error:cudnnBackendExecute:1:99");
  const std::int64_t usual = compiled_by_a_start("error:cudnnBackendExecute:1:99");
  CHECK(compiled_by_a_start("error:cudnnBackendExecute:1:3") == usual + 1);
  setenv("MILLRACE_CACHE", "/dev/null/unwritable", 1);
  CHECK(loaded_by_a_start() == 0);
  unsetenv("MILLRACE_CACHE");
}

TEST_CASE("a workspace that does not fit rules its candidate out, or else is OutOfMemory") {
  const bool deterministic = GENERATE(false, true);
  const Stem stem(DType::bf16, {.deterministic = deterministic});
  mocks::inject("error:cudaMalloc:1:1");
  stem.step();
  if (!deterministic) return stem.check_gradients(0, 2);
  CHECK_THROWS_MATCHES(stem.device().synchronize(), OutOfMemory,
                       MessageMatches(ContainsSubstring("--accumulate")));
}

}  // namespace
}  // namespace millrace
