#include "mocks_tests/dnn_convolution.hpp"

#include <set>

#include <cuda_bf16.h>

namespace millrace::testing {
namespace {

constexpr unsigned down_converts = 1U << CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS;
constexpr unsigned narrow_sums = 1U << CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
constexpr unsigned varies = 1U << CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;

Floats small_integers(std::size_t count, std::size_t step) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(i * step % 11) - 5;
  return values;
}

bool has_no_note(Descriptor configuration) {
  return notes_of(configuration) == 0 &&
         notes_of(configuration, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE) == 0;
}

float* narrow(const Convolution& c, const Floats& values) {
  return reinterpret_cast<float*>(
      upload(c.stream, std::vector<__nv_bfloat16>(values.begin(), values.end())));
}

float first_narrow(const Convolution& c, float* memory) {
  return download(c.stream, reinterpret_cast<__nv_bfloat16*>(memory), 1)[0];
}

TEST_CASE("cuDNN's mock convolves by the mode, the factors and the strides") {
  const auto check = [](const Floats& expected, const Scene& change) {
    check_no_breach(staged([&](Convolution& c) {
      change(c);
      c.start();
      expect(c.holds(c.output, expected));
    }));
  };
  check({-4, -4, -4, -4}, [](Convolution&) {});
  check({4, 4, 4, 4}, [](Convolution& c) { c.mode = CUDNN_CONVOLUTION; });
  check({-5, -2, 1, 4}, [](Convolution& c) {
    c.alpha = 2;
    c.beta = 3;
    c.output = c.floats({1, 2, 3, 4});
  });
  check({-4, 7, -4, 7, -4, 7, -4, 7}, [](Convolution& c) {
    c.y.strides = {8, 8, 4, 2};
    c.output = c.floats(Floats(8, 7));
  });
}

TEST_CASE("cuDNN's mock agrees with the definition in all three passes") {
  check_no_breach(staged([](Convolution& c) {
    c.x.sizes = {2, 3, 6, 5};
    c.w.sizes = {4, 3, 3, 2};
    c.y.sizes = {2, 4, 3, 4};
    c.strides = {2, 1};
    c.padding = {1, 0};
    const Floats x = small_integers(180, 3), w = small_integers(72, 7), dy = small_integers(96, 5);
    Floats y(96), dx(180), dw(72);
    for (int out = 0; out < 96; ++out) {
      for (int tap = 0; tap < 18; ++tap) {
        const int row = (out / 16 % 3 * 2) + (tap / 6) - 1, column = (out / 4 % 4) + (tap / 3 % 2);
        if (row < 0 || row >= 6) continue;
        const int in = (out / 48 * 90) + (row * 15) + (column * 3) + (tap % 3);
        const int weight = (out % 4 * 18) + tap;
        y[out] += x[in] * w[weight];
        dx[in] += dy[out] * w[weight];
        dw[weight] += dy[out] * x[in];
      }
    }
    for (const unsigned notes : {0U, varies}) {
      const auto check = [&](Descriptor operation, int written, const Floats& expected) {
        std::vector<void*> pointers{c.floats(x), c.floats(w), c.floats(dy)};
        auto* result = on_device(expected.size());
        pointers[written] = result;
        c.choose({operation}, notes);
        c.execute({1, 2, 3}, pointers);
        expect(c.holds(result, expected));
      };
      check(c.forward(), 2, y);
      check(c.data_gradient(), 0, dx);
      check(c.filter_gradient(), 1, dw);
    }
  }));
}

TEST_CASE("An engine's notes show in its results and in the counters") {
  check_no_breach(staged([](Convolution& c) {
    c.make_dot_product(1);
    const float value = 0x1p17F + 1;  // too fine for TF32, and too large for f16
    c.input = c.floats({value});
    expect(c.first_result(0) == value);
    expect(c.first_result(tensor_core) == 0x1p17F);
    expect(std::isinf(c.first_result(tensor_core | down_converts)));
    const mocks::Counters counters = mocks::counters();
    expect(counters.plans == 3 && counters.executions == 3 && counters.tf32_executions == 2);
    expect(counters.narrowed_executions == 1 && counters.varying_executions == 0);
  }));
  check_no_breach(staged([](Convolution& c) {
    c.make_dot_product(200);
    c.input = c.floats(Floats(200, 0.1F));
    c.filter = c.floats(Floats(200, 1));
    for (const unsigned notes : {0U, varies}) {
      std::set<float> results;
      for (int i = 0; i < 8; ++i) results.insert(c.first_result(notes));
      expect((results.size() == 1) == (notes == 0));
    }
    expect(mocks::counters().varying_executions == 8);
  }));
  check_no_breach(staged([](Convolution& c) {
    c.make_dot_product(2, CUDNN_DATA_BFLOAT16);
    // 17 * 17 is no bf16.
    c.input = narrow(c, {17, 288});
    c.filter = narrow(c, {17, -1});
    for (const unsigned notes : {tensor_core, tensor_core | narrow_sums | varies}) {
      c.choose({c.forward()}, notes);
      c.start();
      expect(first_narrow(c, c.output) == (notes == tensor_core ? 1 : 0));
    }
  }));
}

TEST_CASE("Only a convolution that is a matmul has an engine that calls cuBLASLt") {
  check_no_breach(staged([](Convolution& c) {
    const auto offers = [&] { return c.configurations({c.forward()}).size(); };
    c.make_dot_product(8, CUDNN_DATA_BFLOAT16);
    const std::size_t for_matmul = offers();
    expect(has_no_note(c.configurations({c.forward()})[2]));
    c.strides = {2, 2};
    expect(offers() == for_matmul - 1);
  }));
}

// In bf16, 17 * 17 rounds to 288, and the only engine without notes is the one that calls cuBLASLt.

TEST_CASE("With cuBLASLt, or ragged channels on tensor cores, a result is rounded before it adds") {
  check_no_breach(staged([](Convolution& c) {
    const auto sum = [&](unsigned notes, std::int64_t channels) {
      c.make_dot_product(1, CUDNN_DATA_BFLOAT16);
      c.w.sizes[0] = c.y.sizes[1] = channels;
      c.beta = 1;
      c.input = narrow(c, {17});
      c.filter = narrow(c, Floats(channels, 17));
      c.output = narrow(c, Floats(channels, -288));
      c.choose({c.forward()}, notes);
      c.start();
      return first_narrow(c, c.output);
    };
    expect(sum(tensor_core, 8) == 1);
    expect(sum(tensor_core, 7) == 0);
    expect(sum(0, 8) == 0);
  }));
}

TEST_CASE("With cuBLASLt, the partial sums of a filter's gradient are rounded") {
  check_no_breach(staged([](Convolution& c) {
    c.make_dot_product(1, CUDNN_DATA_BFLOAT16);
    c.x.sizes[0] = c.y.sizes[0] = 2;
    c.input = narrow(c, {17, 288});
    c.output = narrow(c, {17, -1});
    for (const unsigned notes : {tensor_core, 0U}) {
      c.choose({c.filter_gradient()}, notes);
      c.start();
      expect(first_narrow(c, c.filter) == (notes == tensor_core ? 1 : 0));
    }
  }));
}

TEST_CASE("The first engines are of no use, and some graphs have few or none") {
  check_no_breach(staged([](Convolution& c) {
    const auto offers = [&](std::size_t best, std::size_t fallback) {
      return c.configurations({c.forward()}).size() == best &&
             c.configurations({c.forward()}, CUDNN_HEUR_MODE_FALLBACK).size() == fallback;
    };
    const Descriptors all = c.configurations({c.forward()});
    expect(c.plan_for(all[0]) == nullptr);
    expect(integer(c.plan_for(all[1]), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) == 2048LL << 20);
    expect(offers(8, 2));
    mocks::configure({.engines = mocks::Engines::fallback});
    expect(offers(0, 2));
    mocks::configure({.engines = mocks::Engines::none});
    expect(offers(0, 0));
    mocks::configure({.engines = mocks::Engines::convolutions});
    c.x.type = c.y.type = CUDNN_DATA_BFLOAT16;
    expect(offers(0, 0));
    c.w.type = CUDNN_DATA_BFLOAT16;
    expect(offers(5, 2));
    c.x.alignment = 8;
    expect(offers(0, 2));
  }));
}

TEST_CASE("An execution is queued, spoils the workspace, and can be made to fail") {
  check_no_breach(staged([](Convolution& c) {
    c.choose({c.forward()});
    cudaMemsetAsync(c.workspace, 0, c.workspace_bytes, c.stream);
    mocks::inject("stall:cudnnBackendExecute:0:1");
    c.start();
    expect(cudaEventQuery(record(c.stream)) == cudaErrorNotReady);
    mocks::resume();
    expect(download(c.stream, c.workspace, c.workspace_bytes).back() != 0);
    mocks::inject("error:cudnnBackendExecute:0:1");
    expect(c.start() == CUDNN_STATUS_EXECUTION_FAILED);
  }));
}

}  // namespace
}  // namespace millrace::testing
