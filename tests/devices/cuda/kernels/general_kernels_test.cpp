// The same as kernels_test.cpp, for the general set.

#include <millrace/devices/cuda/kernels/general_kernels.hpp>

#include "kernels/bench.hpp"

namespace millrace::testing {

TEST_CASE("kernels of functions, with and without broadcasting") {
  const DType type = any_real();
  Bench bench(GENERATE(0, 1));
  const TensorView output = bench.make({3, 7, 21}, type);
  for (const Shape& shape : {Shape{}, {21}, {3, 1, 21}, {7, 1}, {3, 7, 21}}) {
    bench.run(ops::Binary{bench.make({3, 7, 1}, type, 7), bench.make(shape, type, 3), output,
                          ops::BinaryFunction::subtract});
    CHECK(all_are(output, 4));
  }
  bench.run(ops::Unary{output, output, {ops::UnaryFunction::sqrt}});
  CHECK(all_are(output, 2));
  bench.run(ops::UnaryGradient{output, output, output, {ops::UnaryFunction::sqrt}});
  CHECK(all_are(output, 0.5));
}

TEST_CASE("the strided copy's kernel, in words of each size") {
  const DType type = GENERATE(DType::u8, DType::f16, DType::f32, DType::i64);
  const std::int64_t width = GENERATE(1, 2, 4, 8, 16, 33);
  Bench bench(GENERATE(0, 1));
  const TensorView input = bench.make({5, 2 * width}, type, 3);
  for (const ops::StridedCopy::Place& from :
       {ops::StridedCopy::Place{{2 * width, 1}, width}, {{1, 10}, 5}, {{0, 1}, 9 * width}}) {
    const TensorView output = bench.make({5, width}, type, 0);
    bench.run(ops::StridedCopy{input, output, output.shape, from, {{width, 1}}});
    CHECK(all_are(output, 3));
  }
}

TEST_CASE("the kernels of reductions, whole and in parts") {
  const DType type = any_real();
  const Shape shape =
      GENERATE(Shape{9, 37, 1}, Shape{1, 9001, 1}, Shape{2, 5, 301}, Shape{1, 1001, 9});
  Bench bench(1);
  const TensorView input = bench.make(shape, type, -2);
  const TensorView output = bench.make({shape[0], shape[2]}, type);
  bench.run(ops::Reduce{input, output, ops::Reduction::sum, 0.5F});
  CHECK(all_are(output, static_cast<double>(-shape[1])));
  bench.run(ops::Reduce{input, output, ops::Reduction::maximum});
  CHECK(all_are(output, -2));
}

TEST_CASE("the kernels that take and scatter along an axis") {
  const DType type = any_real();
  Bench bench;
  const TensorView picked = bench.make({3, 4, 5}, type);
  const TensorView sums = bench.make({3, 1, 5}, DType::f32, 1);
  for (const float index : {-1.0F, 1.0F, 0.0F}) {
    const TensorView indices = bench.make(picked.shape, DType::i32, index);
    bench.run(ops::TakeAlongAxis{bench.make(sums.shape, type, 2), indices, picked});
    bench.run(ops::ScatterAdd{picked, indices, sums});
  }
  CHECK(all_are(sums, 9));
}

TEST_CASE("the upsampling kernel") {
  const DType type = any_real();
  const std::int64_t channels = GENERATE(3, 16);
  const auto mode = GENERATE(ops::UpsampleMode::nearest, ops::UpsampleMode::bilinear);
  Bench bench;
  const TensorView small = bench.make({2, 3, 2, channels}, type, 2);
  const TensorView large = bench.make({2, 6, 4, channels}, type);
  bench.run(ops::Upsample{small, large, mode});
  CHECK(all_are(large, 2));
  bench.run(ops::UpsampleGradient{large, small, mode});
  CHECK(all_are(small, 8));
}

}  // namespace millrace::testing
