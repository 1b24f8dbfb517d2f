#include <millrace/base/error.hpp>
#include <millrace/devices/backend/warm_up.hpp>
#include <millrace/models/constant.hpp>

namespace millrace {

Constant::Constant(const Devices& devices, const std::vector<float>& values) {
  if (devices.empty() || values.empty()) throw Error("a Constant needs devices and values");
  for (const auto& device : devices) {
    const Tensor copy = device->allocate({std::ssize(values)}, DType::f32);
    if (device->kind() != DeviceKind::simulated) device->upload(values.data(), copy);
    copies_[&device->compute_stream()] = copy;
  }
}

Value Constant::operator()(Tape& tape) const {
  if (copies_.empty()) return {};
  if (const auto own = copies_.find(&tape.stream()); own != copies_.end()) return {own->second};
  // A dry run has a stream of its own, and reads nothing.
  if (backend::WarmUp::is_on()) return {copies_.begin()->second};
  throw Error("a Constant was made for other devices than those that the model runs on");
}

}  // namespace millrace
