// Batch norm's variance where the mean is 5,000 times the deviation.

#include "devices/support/norm_case.hpp"

namespace millrace::testing {
namespace {

NormCase far_from_zero() {
  const Shape shape{4, 10, 10, 8};
  const std::int64_t size = shape.elements();
  return NormCase({shape, false, false}, shape[0],
                  rounded(sum_of(dense_values(size, 1), Values(size, 3000)), DType::f32));
}

}  // namespace

TEST_CASE("batch norm's variance survives a large mean", "[ops][images]") {
  Rig rig;
  const NormCase norm = far_from_zero();
  const ops::BatchNorm op{
      .norm = {rig.put(norm.input, norm.shape, DType::f32),
               rig.put(norm.scale),
               rig.put(norm.bias),
               {},
               rig.blank(norm.shape, DType::f32)},
      .memo = {rig.blank({norm.channels}, DType::f32), rig.blank({norm.channels}, DType::f32)}};
  rig.run(op);
  CHECK_CLOSE(rig.get(op.memo.inverse_deviation), norm.inverse_deviation, {1e-5, 1e-5});
}

}  // namespace millrace::testing
