#include <future>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/backend.hpp>
#include <millrace/devices/backend/checks/basic.hpp>
#include <millrace/devices/backend/checks/general.hpp>
#include <millrace/devices/backend/checks/images.hpp>
#include <millrace/devices/backend/checks/sequences.hpp>
#include <millrace/devices/backend/checks/updates.hpp>
#include <millrace/devices/stream.hpp>

namespace millrace {
namespace {

bool has_outputs(const auto& /*op*/) {
  return true;
}

bool has_outputs(const ops::LinearParameterGradient& op) {
  return op.weight_gradient || op.bias_gradient;
}

bool has_outputs(const ops::EmbeddingGradient& op) {
  return op.table_gradient || op.position_gradient;
}

const TensorView& images_of(const auto& convolution) {
  if constexpr (requires { convolution.input; }) {
    return convolution.input;
  } else {
    return convolution.input_gradient;
  }
}

}  // namespace

void Stream::run(ops::Any op) {
  op.visit([&]<class Op>(const Op& typed) {
    backend::validate(backend::OpCheck(typeid(Op)), typed);
    if constexpr (requires { typed.pool.winners; }) {
      const TensorView& winners = typed.pool.winners;
      if (winners && !fuses_pool(images_of(typed), winners.shape[3], typed.window)) {
        backend::OpCheck(typeid(Op)).refuse("this device cannot fuse a pool into it");
      }
    }
    if (has_outputs(typed)) enqueue(op);
  });
}

std::exception_ptr backend::wait_on_host(const Event& event) {
  const auto outcome = std::make_shared<std::promise<std::exception_ptr>>();
  auto future = outcome->get_future();
  event.when_done([outcome](const std::exception_ptr& error) { outcome->set_value(error); });
  return future.get();
}

void Stream::synchronize() {
  if (const auto error = backend::wait_on_host(*record())) std::rethrow_exception(error);
}

void Stream::copy(const TensorView& from, const TensorView& to) {
  if (!from || !to || from.bytes() != to.bytes()) {
    throw Error("copy: " + to_string(from) + " does not fit " + to_string(to));
  }
  if (from.bytes() > 0) enqueue_copy(from.data, to.data, from.bytes());
}

void Stream::all_reduce(const TensorView& values) {
  if (!values || values.elements() == 0 ||
      (values.type != DType::bf16 && values.type != DType::f32 && values.type != DType::f64)) {
    throw Error("all_reduce: needs some bf16, f32 or f64 values, but got " + to_string(values));
  }
  if (kind_ != StreamKind::communication) {
    throw Error("all_reduce: only a device's communication stream can run it");
  }
  enqueue_all_reduce(values);
}

}  // namespace millrace
