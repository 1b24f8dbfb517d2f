// How the CUDA back end plans its image layers, checked on the mocks.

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

/// A stem of ones on a mocked GPU: convolution, batch norm with ReLU, and max pool.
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
    const ops::Window pool{2, 2, 2, 0};
    const ops::BatchNormMemo memo{mean_, inverse_, mask_.rows(0, samples * 16)};
    stream.run(ops::Convolution{part(input_), weight_, {}, part(sums_), filter});
    stream.run(ops::BatchNorm{
        {part(sums_), scale_, scale_, {}, part(normalized_), ops::Activation::relu}, memo});
    stream.run(ops::MaxPool{part(normalized_), part(pooled_), part(winners_), pool});
    stream.run(ops::MaxPoolGradient{part(pooled_), part(winners_), part(normalized_), pool});
    stream.run(ops::BatchNormGradient{
        {part(normalized_), part(sums_), memo, {}, bias_gradient_, accumulate},
        scale_,
        part(sums_gradient_)});
    stream.run(ops::ConvolutionParameterGradient{
        part(sums_), part(input_), weight_gradient_, {}, filter, accumulate});
  }

  /// Both gradients are what so many samples give on top of `start`.
  void check_gradients(float start, float samples) const {
    CHECK(values_of(weight_gradient_) == std::vector<float>(8 * 27, start + (samples * 16 * 27)));
    CHECK(values_of(bias_gradient_) == std::vector<float>(8, start + (samples * 4)));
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

  std::vector<float> values_of(const Tensor& tensor) const {
    std::vector<float> values(tensor.elements());
    device_->download(tensor, values.data());
    return values;
  }

  std::shared_ptr<Device> device_;
  DType real_;
  NoticeHandler earlier_handler_;
  Tensor input_ = ones({2, 6, 6, 3}, real_);
  Tensor weight_ = ones({8, 3, 3, 3}, real_);
  Tensor weight_gradient_ = ones(weight_.shape, DType::f32);
  Tensor sums_ = ones({2, 4, 4, 8}, real_);
  Tensor sums_gradient_ = ones(sums_.shape, real_);
  Tensor normalized_ = ones(sums_.shape, real_);
  Tensor pooled_ = ones({2, 2, 2, 8}, real_);
  Tensor scale_ = ones({8}, DType::f32);
  Tensor bias_gradient_ = ones({8}, DType::f32);
  Tensor mean_ = ones({8}, DType::f32);
  Tensor inverse_ = ones({8}, DType::f32);
  Tensor mask_ = device_->allocate({32}, DType::u8);
  Tensor winners_ = device_->allocate(pooled_.shape, DType::u8);
};

TEST_CASE("once each batch size has run, image layers neither plan, allocate nor wait") {
  const DType real = GENERATE(DType::f32, DType::bf16);
  const Stem stem(real);
  for (const int samples : {1, 2}) stem.step(samples);
  const mocks::Counters before = mocks::counters();
  const DeviceCounters own = stem.device().counters();
  for (const int samples : {1, 2, 1}) stem.step(samples, true);
  const mocks::Counters after = mocks::counters();
  CHECK(after.plans == before.plans);
  CHECK(after.allocations == before.allocations);
  CHECK(after.frees == before.frees);
  CHECK(after.synchronizations == before.synchronizations);
  CHECK(stem.device().counters() == own);
  CHECK(after.executions - before.executions == 3 * (real == DType::f32 ? 4 : 6));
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
  // Each of four plans has its trial, and then its run.
  CHECK((after.executions - before.executions == 8) == deterministic);
  CHECK((after.varying_executions == before.varying_executions) == deterministic);
  CHECK((after.tf32_executions > before.tf32_executions) == tf32);
  CHECK(after.narrowed_executions == before.narrowed_executions);
}

TEST_CASE("each lack of a cuDNN engine is announced once, and the results stand") {
  const auto [engines, count, words] = GENERATE(table<mocks::Engines, std::size_t, const char*>(
      {{mocks::Engines::convolutions, 3, "own kernels"},
       {mocks::Engines::fallback, 6, "only a fallback engine"}}));
  const Stem stem(DType::bf16, {}, {.engines = engines});
  stem.step();
  stem.step();
  stem.check_gradients(0, 2);
  CHECK(stem.notices.size() == count);
  for (const std::string& text : stem.notices) CHECK_THAT(text, ContainsSubstring(words));
}

TEST_CASE("a convolution that cuDNN cannot run fails the device with the cause") {
  const auto [settings, words] = GENERATE(table<mocks::Settings, const char*>(
      {{{.engines = mocks::Engines::none}, "no engine for the convolution of f16[2, 6, 6, 8]"},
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
  const int execution = deterministic ? GENERATE(1, 3, 5, 6, 9, 11) : GENERATE(1, 2);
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

TEST_CASE("a T4 runs image layers in fp16, with our own batch norm") {
  const Stem stem(DType::f16, {}, {.capability = 75});
  stem.step();
  stem.check_gradients(0, 2);
  REQUIRE(stem.notices.size() == 1);
  CHECK_THAT(stem.notices[0], ContainsSubstring("no fused batch norm") && ContainsSubstring("own"));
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
  CHECK(loaded_by_a_start() == 4);  // both passes of the batch norm and of the pool
  const std::filesystem::path file = *std::filesystem::directory_iterator(cache / "cudnn");
  std::filesystem::resize_file(file, file_size(file) - 1);
  CHECK(loaded_by_a_start() == 3);
  CHECK(loaded_by_a_start() == 4);
  CHECK(loaded_by_a_start(91501) == 0);

  // A loaded plan that fails is compiled again. The third execution is the batch norm's trial.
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
