#include <millrace/apps/doctor/probes.hpp>

namespace millrace::checkup {
namespace {

template <class T>
std::vector<double> widened(const TensorView& tensor) {
  return {tensor.span<T>().begin(), tensor.span<T>().end()};
}

Tensor converted(Device& cpu, const TensorView& from, DType type) {
  Tensor to = cpu.allocate(from.shape, type);
  cpu.compute_stream().run(ops::Convert{from, to});
  cpu.compute_stream().synchronize();
  return to;
}

}  // namespace

TensorView Bench::reals(const Shape& shape, DType type, float low) {
  std::vector<float> values(shape.elements());
  const auto steps = static_cast<std::uint64_t>((2 - low) * 32);
  for (float& value : values) value = low + (static_cast<float>(random_.below(steps)) / 32);
  if (type == DType::f64) return upload(widened<float>({values.data(), shape}).data(), shape, type);
  return upload(converted(*converter_, {values.data(), shape}, type).data, shape, type);
}

TensorView Bench::unlike_reals(const Shape& shape) {
  std::vector<float> values(shape.elements());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = (static_cast<float>(i * 37 % 127) / 32) - 2;
  }
  return upload(converted(*converter_, {values.data(), shape}, type_).data, shape, type_);
}

TensorView Bench::integers(const Shape& shape, DType type, int bound) {
  // Little-endian, and `bound` is at most 256.
  std::vector<std::uint8_t> bytes(shape.elements() * size_of(type));
  for (std::size_t i = 0; i < bytes.size(); i += size_of(type)) bytes[i] = random_.below(bound);
  return upload(bytes.data(), shape, type);
}

std::vector<Bench::Result> Bench::results() {
  std::vector<Result> results;
  results.reserve(results_.size());
  for (const TensorView& tensor : results_) results.push_back({download(tensor), tensor.type});
  return results;
}

TensorView Bench::upload(const void* data, const Shape& shape, DType type) {
  const Tensor& tensor = tensors_.emplace_back(device_->allocate(shape, type));
  device_->upload(data, tensor);
  return tensor;
}

std::vector<double> Bench::download(const TensorView& tensor) {
  const Tensor copy = converter_->allocate(tensor.shape, tensor.type);
  device_->download(tensor, copy.data);
  if (tensor.type == DType::f64) return widened<double>(copy);
  if (tensor.type == DType::i32) return widened<std::int32_t>(copy);
  if (tensor.type != DType::u8) return widened<float>(converted(*converter_, copy, DType::f32));
  const ops::UpdateState& state = *copy.as<ops::UpdateState>();
  return {state.beta1_power,   static_cast<double>(state.skip),
          state.loss_scale,    state.gradient_scale,
          state.gradient_norm, state.learning_rate};
}

}  // namespace millrace::checkup
