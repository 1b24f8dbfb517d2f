#pragma once

#include <memory>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/devices/device.hpp>

#include "devices/support/numbers.hpp"
#include "devices/support/test_devices.hpp"
#include "fixtures/fixture.hpp"

namespace millrace::testing {

/// Where a tensor starts: on 256 bytes, or one element later.
enum class Placement : std::uint8_t { aligned, unaligned };

/// Holds a test's tensors on one device. Each lies between guard bytes, and `get` fails the test if
/// those have changed.
class Rig {
 public:
  /// The last device, by default, since code that forgets to select one gets the first.
  explicit Rig(Placement placement = Placement::aligned,
               std::shared_ptr<Device> device = test_devices().back());

  Device& device() const { return *device_; }

  template <class Op>
  void run(const Op& op) {
    device_->compute_stream().run(op);
  }

  TensorView put(const Values& values, const Shape& shape, DType type);
  TensorView put(const Values& values, DType type = DType::f32);
  TensorView put(const Fixture& tensor, DType type);
  /// Every byte is 0xff, which is NaN in each real type.
  TensorView blank(const Shape& shape, DType type);
  /// Leaves the contents as they are, and so takes no time for a large tensor.
  TensorView reserve(const Shape& shape, DType type);
  /// After the compute stream's work so far.
  Values get(const TensorView& tensor);
  /// What `get` checks, for a tensor that is read in another way.
  void check_guards(const TensorView& tensor);

  TensorView put_state(const ops::UpdateState& state);
  ops::UpdateState get_state(const TensorView& state);

  /// An odd count that takes many blocks on a GPU, and is cut into parts on a CPU. The mocks
  /// have only two multiprocessors to fill.
  std::int64_t many() const { return needs_small_sizes() ? 9'001 : 140'001; }

 private:
  TensorView place(const std::vector<std::byte>& bytes, const Shape& shape, DType type,
                   std::size_t shift);
  std::size_t shift_for(DType type) const;

  Placement placement_;
  std::shared_ptr<Device> device_;
  std::vector<Tensor> memory_;
};

}  // namespace millrace::testing

/// Runs the rest of a test case for each placement, with a `rig`.
#define FOR_EACH_PLACEMENT()                                                 \
  const auto placement = GENERATE(Placement::aligned, Placement::unaligned); \
  INFO((placement == Placement::aligned ? "aligned" : "unaligned"));         \
  Rig rig(placement)

/// The same, and for each real `type`. One that the device lacks is skipped.
#define FOR_EACH_TYPE_AND_PLACEMENT()                                          \
  const DType type = supported(GENERATE(DType::f32, DType::bf16, DType::f16)); \
  INFO(to_string(type));                                                       \
  FOR_EACH_PLACEMENT()

/// Runs the rest of a test case for each real `type`, with a `rig` whose tensors are aligned.
#define FOR_EACH_TYPE()                                                        \
  const DType type = supported(GENERATE(DType::f32, DType::bf16, DType::f16)); \
  INFO(to_string(type));                                                       \
  Rig rig

/// The same for the two types that the ResNets and GPT-2 train in on a GPU.
#define FOR_EACH_16_BIT_TYPE()                                     \
  const DType type = supported(GENERATE(DType::bf16, DType::f16)); \
  INFO(to_string(type));                                           \
  Rig rig
