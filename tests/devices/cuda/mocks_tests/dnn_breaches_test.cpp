#include <string>
#include <thread>

#include "mocks_tests/dnn_convolution.hpp"

namespace millrace::testing {
namespace {

/// `change` comes before an execution.
void check_refused(const std::string& expected, const Scene& change) {
  check_breach(expected, staged([&](Convolution& c) {
                 change(c);
                 c.start();
                 cudaDeviceSynchronize();
               }));
}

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

TEST_CASE("Misusing a descriptor is a breach") {
  const Name id = CUDNN_ATTR_TENSOR_UNIQUE_ID;
  const Name engine = CUDNN_ATTR_ENGINECFG_ENGINE;
  const Name input = CUDNN_ATTR_OPERATION_POINTWISE_XDESC;
  const auto operation = [] { return Draft(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR); };
  check_refused("another type", [&](Convolution& c) { c.x.draft().set(id, CUDNN_TYPE_INT32, 1); });
  check_refused("number of elements", [&](Convolution& c) { c.x.draft().set(id, {1, 2}); });
  check_refused("another kind", [&](Convolution&) { operation().set(id, {1}); });
  check_refused("no mock",
                [](Convolution& c) { c.x.draft().set(CUDNN_ATTR_TENSOR_VECTOR_COUNT, {4}); });
  check_refused("no mock",
                [](Convolution&) { Draft(CUDNN_BACKEND_OPERATION_CONCAT_DESCRIPTOR).done(); });
  check_refused("PW_DESCRIPTOR is required", [&](Convolution&) { operation().done(); });
  check_refused("before it is finalized",
                [&](Convolution& c) { operation().link(input, c.x.draft().handle); });
  check_refused("wrong kind", [&](Convolution& c) { operation().link(input, c.settings()); });
  check_refused("finalized already", [](Convolution& c) { cudnnBackendFinalize(c.x.done()); });
  check_refused("after finalizing", [&](Convolution& c) {
    Draft draft = c.x.draft();
    draft.done();
    draft.set(id, {1});
  });
  check_refused("before finalizing",
                [](Convolution&) { notes_of(Draft(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle); });
  check_refused("fresh descriptors", [&](Convolution& c) {
    Descriptor target = c.x.done();
    cudnnBackendGetAttribute(c.configurations({c.forward()})[0], engine,
                             CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, nullptr, &target);
  });
  check_refused("was destroyed", [](Convolution& c) {
    c.choose({c.forward()});
    cudnnBackendDestroyDescriptor(c.plan);
  });
}

TEST_CASE("Tensors that do not fit a convolution are a breach") {
  check_refused("as many strides", [](Convolution& c) { c.x.strides = {1, 1}; });
  check_refused("positive", [](Convolution& c) { c.x.sizes[0] = 0; });
  check_refused("an alignment is", [](Convolution& c) { c.x.alignment = 2; });
  check_refused("by-value tensor has one", [](Convolution& c) { c.x.by_value = true; });
  check_refused("does not follow", [](Convolution& c) { c.y.sizes[3] = 1; });
  check_refused("samples differ", [](Convolution& c) { c.y.sizes[0] = 2; });
  check_refused("filter's dimensions",
                [](Convolution& c) { c.x.sizes[1] = 2; });  // 2 groups, 1 output
  check_refused("filter's dimensions", [](Convolution& c) { c.w.sizes[1] = 2; });
  check_refused("too small", [](Convolution& c) { c.strides = {0, 1}; });
  check_refused("each spatial dimension", [](Convolution& c) { c.padding = {0}; });
  check_refused("elements overlap", [](Convolution& c) { c.y.strides = {1, 1, 1, 1}; });
  check_refused("have one id", [](Convolution& c) { c.y.id = c.w.id; });
  check_refused("nothing writes", [](Convolution& c) { c.x.is_virtual = true; });
  check_refused("nothing reads", [](Convolution& c) { c.y.is_virtual = true; });
  check_refused("not an operation", [](Convolution& c) { c.configurations({c.x.done()}); });
}

TEST_CASE("Tensors that do not fit a pointwise operation or a graph are a breach") {
  const auto image = [](std::int64_t id, bool is_virtual = false) {
    return Tensor{.id = id, .sizes = {2, 4, 1, 1}, .is_virtual = is_virtual};
  };
  const auto exponential = [](const Tensor& x, const Tensor& y) {
    return pointwise(CUDNN_POINTWISE_EXP, x, nullptr, y);
  };
  const Tensor narrow{9, {2, 3, 1, 1}};
  check_breach("broadcast", [&] { pointwise(CUDNN_POINTWISE_ADD, image(7), &narrow, image(8)); });
  check_breach("number of inputs",
               [&] { pointwise(CUDNN_POINTWISE_ADD, image(7), nullptr, image(8)); });
  check_refused("different tensors have the id 7", [&](Convolution& c) {
    c.configurations({exponential(image(1), image(7, true)), exponential(image(7), image(8))});
  });
  check_refused("two outputs", [&](Convolution& c) {
    c.configurations({exponential(image(1), image(7)), exponential(image(8), image(7))});
  });
  check_refused("cycle", [&](Convolution& c) {
    c.configurations({exponential(image(1), image(7)), exponential(image(7), image(1))});
  });
}

TEST_CASE("Unsuitable memory in a variant pack is a breach") {
  const auto check_planned = [](const std::string& expected, const Scene& change) {
    check_refused(expected, [&](Convolution& c) {
      c.choose({c.forward()});
      change(c);
    });
  };
  check_planned("lacks tensor 2", [](Convolution& c) { c.w.id = 7; });
  check_planned("no id twice", [](Convolution& c) { c.w.id = 1; });
  check_planned("unknown tensor", [](Convolution& c) {
    c.execute({1, 2, 3, 4}, {c.input, c.filter, c.output, c.input});
  });
  check_planned("16-byte alignment", [](Convolution& c) { c.output = on_device(8) + 1; });
  check_planned("out of bounds", [](Convolution& c) { c.output = on_device(3); });
  check_planned("host memory", [](Convolution& c) { c.output = pinned(4); });
  check_planned("overlaps", [](Convolution& c) { c.output = c.input + 4; });
  check_planned("needs a workspace", [](Convolution& c) { c.workspace = nullptr; });
  check_planned("out of bounds",
                [](Convolution& c) { c.workspace = on_device<char>(c.workspace_bytes - 1); });
  check_planned("128-byte alignment",
                [](Convolution& c) { c.workspace = on_device<char>(9000) + 16; });
  check_planned("without an event", [](Convolution& c) { zero(new_stream(), c.input, 1); });
  check_planned("without an event",
                [](Convolution& c) { cudaMemsetAsync(c.workspace, 0, 1, new_stream()); });
  check_planned("the plan belongs to device 0", [](Convolution& c) {
    c.stream = new_stream(1);
    cudnnCreate(&c.handle);
    cudnnSetStream(c.handle, c.stream);
  });
}

TEST_CASE("A handle needs its own device and an explicit stream") {
  check_refused("the handle belongs to device 0", [](Convolution&) { cudaSetDevice(1); });
  check_refused("legacy stream", [](Convolution& c) { cudnnCreate(&c.handle); });
  check_refused("handle was destroyed", [](Convolution& c) { cudnnDestroy(c.handle); });
  check_refused("the stream belongs to device 1", [](Convolution& c) {
    cudaStream_t foreign = new_stream(1);
    cudaSetDevice(0);
    cudnnSetStream(c.handle, foreign);
  });
  check_refused("another device", [](Convolution& c) {
    Descriptor configuration = c.configurations({c.forward()}).back();
    cudaSetDevice(1);
    c.plan_for(configuration);
  });
  check_refused("two threads", [](Convolution& c) {
    const auto keep_using = [&] {
      cudaSetDevice(0);
      while (cudnnSetStream(c.handle, c.stream) == CUDNN_STATUS_SUCCESS) continue;
    };
    const std::jthread other(keep_using);
    keep_using();
  });
}

}  // namespace
}  // namespace millrace::testing
