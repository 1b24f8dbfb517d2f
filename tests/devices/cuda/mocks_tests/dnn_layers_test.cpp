// Batch norm and pooling.

#include <functional>

#include "mocks_tests/dnn_rig.hpp"

namespace millrace::testing {
namespace {

Descriptor pointwise(cudnnPointwiseMode_t mode, const Tensor& x, const Tensor* b, const Tensor& y) {
  return Draft(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
            Draft(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                .done())
      .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x.done())
      .link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, b == nullptr ? nullptr : b->done())
      .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y.done())
      .done();
}

/// Two samples of one pixel.
struct Norm : Library {
  Tensor image(std::int64_t id, bool is_virtual = false) const {
    return {.id = id, .sizes = {2, channels, 1, 1}, .is_virtual = is_virtual};
  }
  Descriptor by_channel(std::int64_t id) const { return Tensor{id, {1, parameters, 1, 1}}.done(); }

  Descriptor forward(const Tensor& y) const {
    return Draft(CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_MODE, CUDNN_TYPE_NORM_MODE, CUDNN_BATCH_NORM)
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_PHASE, CUDNN_TYPE_NORM_FWD_PHASE, phase)
        .link(CUDNN_ATTR_OPERATION_NORM_FWD_XDESC, image(1).done())
        .link(CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC, by_channel(2))
        .link(CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC, by_channel(3))
        .link(CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC, by_channel(4))
        .link(CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC, by_channel(5))
        .link(CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC, epsilon.done())
        .link(CUDNN_ATTR_OPERATION_NORM_FWD_YDESC, y.done())
        .done();
  }

  Descriptor backward(const Tensor& dy) const {
    return Draft(CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_NORM_BWD_MODE, CUDNN_TYPE_NORM_MODE, CUDNN_BATCH_NORM)
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_XDESC, image(1).done())
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_SCALE_DESC, by_channel(2))
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_MEAN_DESC, by_channel(4))
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC, by_channel(5))
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_DYDESC, dy.done())
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_DXDESC, image(20).done())
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_DSCALE_DESC, by_channel(21))
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_DBIAS_DESC, by_channel(22))
        .done();
  }

  std::int64_t channels = 4, parameters = 4;
  cudnnBackendNormFwdPhase_t phase = CUDNN_NORM_FWD_TRAINING;
  Tensor epsilon{.id = 6, .sizes = {1, 1, 1, 1}, .by_value = true};
};

TEST_CASE("cuDNN's mock runs batch norm with a residual, ReLU and a mask, and its gradient") {
  check_no_breach([] {
    Norm n;
    const Tensor normal = n.image(7, true), residual = n.image(8), sum = n.image(9, true);
    const Tensor y = n.image(10), zero{.id = 11, .sizes = {1, 1, 1, 1}, .by_value = true};
    const Tensor mask{12, y.sizes, CUDNN_DATA_BOOLEAN};
    n.choose({pointwise(CUDNN_POINTWISE_CMP_GT, y, &zero, mask),
              pointwise(CUDNN_POINTWISE_RELU_FWD, sum, nullptr, y), n.forward(normal),
              pointwise(CUDNN_POINTWISE_ADD, normal, &residual, sum)});
    // Normalised, the first sample is -0.5, 0.5, 0, -0.5, and the second is the opposite.
    float* x = n.floats({0, 3, 5, -4, 2, 1, 5, -2});
    float* scale = n.floats({2, 4, 1, -2});
    float *mean = on_device(4), *inverse = on_device(4), *output = on_device(8);
    auto* bits = on_device<std::uint8_t>(1);
    float epsilon = 3, threshold = 0;
    mocks::inject("stall:cudnnBackendExecute:0:1");
    n.execute({1, 2, 3, 4, 5, 6, 8, 10, 11, 12},
              {x, scale, n.floats({0, 1, 0, 0}), mean, inverse, &epsilon,
               n.floats({0, 0, 1, 0, 0, 0, 0, 3}), output, &threshold, bits});
    epsilon = threshold = 99;
    mocks::resume();
    expect(n.holds(mean, {1, 2, 5, -3}));
    expect(n.holds(inverse, {0.5, 0.5, 1 / std::sqrt(3.0F), 0.5}));
    expect(n.holds(output, {0, 3, 1, 1, 1, 0, 0, 2}));
    expect(download(n.stream, bits, 1)[0] == 0b1001'1110);

    const Tensor passed = n.image(14);
    n.choose({pointwise(CUDNN_POINTWISE_MUL, n.image(13), &mask, passed), n.backward(passed)});
    float *masked = on_device(8), *dx = on_device(8), *dscale = on_device(4), *dbias = on_device(4);
    n.execute({1, 2, 4, 5, 12, 13, 14, 20, 21, 22},
              {x, scale, mean, inverse, bits, n.floats({9, 8, 0, 4, 8, 9, 9, 12}), masked, dx,
               dscale, dbias});
    expect(n.holds(masked, {0, 8, 0, 4, 8, 0, 0, 12}));
    expect(n.holds(dbias, {8, 8, 0, 16}));
    expect(n.holds(dscale, {4, 4, 0, 4}));
    expect(n.holds(dx, {-3, 6, 0, 3, 3, -6, 0, -3}));
  });
}

TEST_CASE("ReLU makes 0 of NaN unless it is told to keep it") {
  check_no_breach([] {
    Norm n;
    const Tensor normal = n.image(7, true);
    n.choose({n.forward(normal), pointwise(CUDNN_POINTWISE_RELU_FWD, normal, nullptr, n.image(8))});
    float epsilon = 1;
    float* output = on_device(8);
    // Fresh memory is NaN.
    n.execute({1, 2, 3, 4, 5, 6, 8}, {on_device(8), on_device(4), on_device(4), on_device(4),
                                      on_device(4), &epsilon, output});
    expect(n.holds(output, Floats(8, 0)));
  });
}

TEST_CASE("Batch norm has engines only where cuDNN has") {
  check_no_breach([] {
    Norm n;
    const Tensor y = n.image(7), normal = n.image(8, true), residual = n.image(9);
    expect(!n.configurations({n.forward(y)}).empty());
    expect(
        n.configurations({n.forward(normal), pointwise(CUDNN_POINTWISE_ADD, normal, &residual, y)})
            .empty());
    mocks::configure({.engines = mocks::Engines::convolutions});
    expect(n.configurations({n.forward(y)}).empty());
    mocks::reset();
    n.phase = CUDNN_NORM_FWD_INFERENCE;
    expect(n.configurations({n.forward(y)}).empty());
    n.channels = n.parameters = 6;
    expect(n.configurations({n.backward(n.image(7))}).empty());
  });
}

TEST_CASE("Tensors that do not fit batch norm or a pointwise operation are a breach") {
  const auto check = [](const std::string& expected, const std::function<void(Norm&)>& change) {
    check_breach(expected, [&] {
      Norm n;
      change(n);
      n.forward(n.image(7));
    });
  };
  const Tensor narrow{9, {2, 3, 1, 1}};
  check("[1, channels, 1, 1]", [](Norm& n) { n.parameters = 8; });
  check("by value", [](Norm& n) { n.epsilon.by_value = false; });
  check("differ from the input's", [&](Norm& n) { n.backward(narrow); });
  check("broadcast",
        [&](Norm& n) { pointwise(CUDNN_POINTWISE_ADD, n.image(7), &narrow, n.image(8)); });
  check("number of inputs",
        [](Norm& n) { pointwise(CUDNN_POINTWISE_ADD, n.image(7), nullptr, n.image(8)); });
  const auto relu = [](const Tensor& x, const Tensor& y) {
    return pointwise(CUDNN_POINTWISE_RELU_FWD, x, nullptr, y);
  };
  check("different tensors have the id 7", [&](Norm& n) {
    n.configurations({n.forward(n.image(7, true)), relu(n.image(7), n.image(8))});
  });
  check("two outputs",
        [&](Norm& n) { n.configurations({n.forward(n.image(7)), relu(n.image(8), n.image(7))}); });
  check("cycle",
        [&](Norm& n) { n.configurations({n.forward(n.image(7)), relu(n.image(7), n.image(1))}); });
}

/// A window of 2 by 2 with stride 2 and padding 1, over 3 by 3 pixels.
struct Pooling : Library {
  Descriptor settings() const {
    Draft draft(CUDNN_BACKEND_RESAMPLE_DESCRIPTOR);
    const auto twice = [&](Name name, cudnnFraction_t value) {
      const cudnnFraction_t values[] = {value, value};
      draft.set(name, CUDNN_TYPE_FRACTION, 2, values);
    };
    draft.set(CUDNN_ATTR_RESAMPLE_WINDOW_DIMS, {2, 2});
    twice(CUDNN_ATTR_RESAMPLE_STRIDES, stride);
    twice(CUDNN_ATTR_RESAMPLE_PRE_PADDINGS, {1, 1});
    twice(CUDNN_ATTR_RESAMPLE_POST_PADDINGS, {1, 1});
    return draft.set(CUDNN_ATTR_RESAMPLE_MODE, CUDNN_TYPE_RESAMPLE_MODE, mode)
        .set(CUDNN_ATTR_RESAMPLE_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_RESAMPLE_PADDING_MODE, CUDNN_TYPE_PADDING_MODE, padding)
        .set(CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS, {2})
        .done();
  }

  Descriptor forward() const {
    return Draft(CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR)
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_DESC, settings())
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC, x)
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC, y)
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_IDXDESC, index)
        .done();
  }

  Descriptor backward() const {
    return Draft(CUDNN_BACKEND_OPERATION_RESAMPLE_BWD_DESCRIPTOR)
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DESC, settings())
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DXDESC, x)
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DYDESC, y)
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_IDXDESC, index)
        .done();
  }

  /// The gradient of the result is 4, 8, 12, 16.
  void check(const Floats& result, const Floats& gradient) {
    const auto run = [&](Descriptor operation, float* large, float* small) {
      choose({operation}, tensor_core);
      index == nullptr ? execute({1, 2}, {large, small})
                       : execute({1, 2, 3}, {large, small, places});
    };
    float *output = on_device(4), *input_gradient = on_device(9);
    run(forward(), floats({-4, -8, -4, 4, 0, 8, 8, 4, 4}), output);
    expect(holds(output, result));
    run(backward(), input_gradient, floats({4, 8, 12, 16}));
    expect(holds(input_gradient, gradient));
  }

  cudnnResampleMode_t mode = CUDNN_RESAMPLE_MAXPOOL;
  cudnnPaddingMode_t padding = CUDNN_NEG_INF_PAD;
  cudnnFraction_t stride{2, 1};
  Descriptor x = Tensor{1, {1, 1, 3, 3}}.done(), y = Tensor{2, {1, 1, 2, 2}}.done();
  Descriptor index = Tensor{3, {1, 1, 2, 2}, CUDNN_DATA_INT8}.done();
  std::int8_t* places = on_device<std::int8_t>(4);
};

TEST_CASE("cuDNN's mock pools, forward and backward") {
  check_no_breach([] {
    Pooling p;
    p.check({-4, -4, 8, 8}, {4, 0, 8, 0, 0, 16, 12, 0, 0});
    expect(download(p.stream, p.places, 4) == std::vector<std::int8_t>{3, 3, 3, 1});
    p.padding = CUDNN_ZERO_PAD;
    expect(p.configurations({p.forward()}).empty());
    p.mode = CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING;
    p.index = nullptr;
    p.check({-1, -3, 3, 4}, {1, 2, 2, 3, 4, 4, 3, 4, 4});
  });
}

TEST_CASE("A pooling that makes no sense is a breach") {
  const auto check = [](const std::string& expected, const std::function<void(Pooling&)>& change) {
    check_breach(expected, [&] {
      Pooling p;
      change(p);
      p.backward();
    });
  };
  check("whole numbers", [](Pooling& p) { p.stride = {1, 2}; });
  check("does not follow", [](Pooling& p) { p.stride = {1, 1}; });
  check("channels differ", [](Pooling& p) { p.y = Tensor{2, {1, 2, 2, 2}}.done(); });
  check("needs the indices", [](Pooling& p) { p.index = nullptr; });
  check("indices are for", [](Pooling& p) { p.index = Tensor{3, {1, 1, 2, 2}}.done(); });
}

}  // namespace
}  // namespace millrace::testing
