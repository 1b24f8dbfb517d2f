// The kernels of convolutional networks, in the manner of kernels_test.cpp.

#include <cmath>

#include <millrace/devices/cuda/kernels/image_kernels.hpp>

#include "kernels/bench.hpp"

namespace millrace::testing {

TEST_CASE("batch norm kernels") {
  // Whole groups in two slices; a ragged group; two strips, the second nearly empty.
  const auto [type, width, channels] = GENERATE(table<DType, std::int64_t, std::int64_t>(
      {{DType::f32, 300, 16}, {DType::bf16, 3, 8}, {DType::f16, 3, 11}, {DType::f32, 1, 257}}));
  CAPTURE(to_string(type), width, channels);
  Bench bench;
  const Shape shape{2, 1, width, channels};
  const auto count = static_cast<double>(2 * width);
  const ops::Normalization images{.input = bench.make(shape, type, 2),
                                  .residual = bench.make(shape, type, 1),
                                  .output = bench.make(shape, type)};
  const TensorView gradient = bench.make(shape, type, 3);
  const TensorView input_gradient = bench.make(shape, type);

  bench.misalign_next();
  const auto floats = [&, channels = channels](float value = NAN) {
    return bench.make({channels}, DType::f32, value);
  };
  const ops::Normalization norm{
      images.input, floats(4), floats(5), images.residual, images.output, ops::Activation::relu, 1};
  bench.run(ops::FixedBatchNorm{norm, floats(1), floats(3)});
  CHECK(all_are(norm.output, 8));

  const ops::BatchNormMemo memo{floats(), floats(),
                                bench.make({ops::BatchNormMemo::mask_bytes(shape)}, DType::u8, 0)};
  const ops::BatchNorm forward{norm, memo, {floats(0), floats(0)}, {floats(0), floats(0)}};
  bench.run(forward);
  CHECK(all_are(norm.output, 6));
  bench.run(forward);
  CHECK(all_are(norm.output, 6));
  CHECK(all_are(forward.mean_seen.sum, 4 * count));
  CHECK(all_are(forward.variance_seen.weight, 2 * (count - 1)));

  const TensorView running = floats(4);
  bench.run(ops::BlendStatistics{bench.make(ops::UpdateState{}), running, forward.mean_seen, 0.5F});
  CHECK(all_are(running, 3));

  const ops::NormalizationGradient backward{gradient, norm.input, memo, floats(1), floats(1), true};
  bench.run(ops::BatchNormGradient{backward, norm.scale, input_gradient, norm.output});
  CHECK(all_are(backward.bias_gradient, 1 + (3 * count)));
  CHECK(all_are(backward.scale_gradient, 1));
  CHECK(all_are(input_gradient, 0));
  CHECK(all_are(norm.output, 3));

  if (channels > 16) return;
  const TensorView totals = bench.make({(2 * channels) + 1}, DType::f64);
  bench.run(ops::ChannelMoments{norm.input, totals});
  CHECK(all_are(totals.rows(channels, channels), 4 * count));
  const ops::BatchNormMemo shared{floats(), floats(), memo.mask};
  bench.run(ops::BatchNorm{norm, shared, {}, {}, totals});
  CHECK(all_are(shared.mean, 2));
  CHECK(all_are(norm.output, 6));
  bench.run(ops::BatchNormGradientSums{{gradient, norm.input, memo}, totals});
  CHECK(all_are(totals.rows(0, channels), 3 * count));
  CHECK(all_are(totals.rows(2 * channels, 1), count));
}

TEST_CASE("batch norm kernels with more pixels than one batch of fetches") {
  // 264 slices take 8 pixels each at a time, so a thread has 8 and a few have 9. It fetches 8 or 4
  // at once.
  const Shape shape{1, 1, (264 * 8 * 8) + 5, 136};
  const std::int64_t channels = shape[3];
  Bench bench;
  const auto floats = [&](float value = NAN) { return bench.make({channels}, DType::f32, value); };
  const ops::BatchNorm forward{
      {bench.make(shape, DType::bf16, 2),
       floats(4),
       floats(5),
       {},
       bench.make(shape, DType::bf16),
       ops::Activation::relu},
      {floats(), floats(), bench.make({ops::BatchNormMemo::mask_bytes(shape)}, DType::u8, 0)}};
  bench.run(forward);
  CHECK(all_are(forward.memo.mean, 2));
  CHECK(all_are(forward.norm.output, 5));

  const ops::NormalizationGradient backward{forward.norm.output, forward.norm.input, forward.memo,
                                            floats(), floats()};
  const TensorView input_gradient = bench.make(shape, DType::bf16);
  bench.run(ops::BatchNormGradient{backward, forward.norm.scale, input_gradient});
  CHECK(all_are(backward.bias_gradient, 5 * shape[2]));
  CHECK(all_are(input_gradient, 0));
}

TEST_CASE("pool kernels") {
  const DType type = any_real();
  const std::int64_t channels = GENERATE(8, 11);
  Bench bench;
  const Shape shape{2, 6, 4, channels};
  const ops::Window window{3, 3, 2, 1};
  const TensorView input = bench.make(shape, type, 9);
  const TensorView output = bench.make({2, 3, 2, channels}, type);
  const TensorView input_gradient = bench.make(shape, type);
  bench.misalign_next();
  const TensorView winners = bench.make(output.shape, DType::u8, 0);
  const auto pixel = [&](const TensorView& images, std::int64_t index) {
    return images.slice(index * channels, {channels});
  };

  bench.run(ops::MaxPool{input, output, {}, window});
  bench.run(ops::MaxPool{input, output, winners, window});
  CHECK(all_are(output, 9));
  bench.run(ops::MaxPoolGradient{output, winners, input_gradient, window});
  CHECK(all_are(pixel(input_gradient, 0), 9));
  CHECK(all_are(pixel(input_gradient, 47), 0));

  bench.run(ops::AveragePoolGradient{output, input_gradient, window});
  CHECK(all_are(pixel(input_gradient, 5), 4));
  CHECK(all_are(pixel(input_gradient, 47), 1));
  bench.run(ops::AveragePool{input, output, window});
  CHECK(all_are(pixel(output, 0), 4));
  CHECK(all_are(pixel(output, 11), 9));
}

TEST_CASE("pool kernels with more groups in a line than a block has threads") {
  Bench bench;
  const ops::Window window{2, 2, 2, 0};
  const TensorView input = bench.make({1, 2, 262, 8}, DType::bf16, 8);
  const TensorView output = bench.make({1, 1, 131, 8}, DType::bf16);
  const TensorView winners = bench.make(output.shape, DType::u8, 9);
  bench.run(ops::MaxPool{input, output, winners, window});
  CHECK(all_are(output, 8));
  CHECK(all_are(winners, 0));
  bench.run(ops::MaxPoolGradient{output, winners, input, window});
  bench.run(ops::AveragePool{input, output, window});
  CHECK(all_are(output, 2));
  bench.run(ops::AveragePoolGradient{output, input, window});
  CHECK(all_are(input, 0.5));
}

TEST_CASE("the kernels that fold and unfold") {
  const DType type = any_real();
  // Padding on all sides; a stride beyond the window; more lines than blocks, and more packs in a
  // line than threads.
  const auto [shape, window, rows, columns] =
      GENERATE(table<Shape, ops::Window, int, int>({{{2, 5, 6, 3}, {7, 7, 2, 3}, 6, 3},
                                                    {{1, 7, 8, 2}, {2, 2, 3, 0}, 2, 3},
                                                    {{1, 10, 259, 1}, {2, 3, 1, 0}, 10, 257}}));
  CAPTURE(to_string(type), to_string(shape));
  Bench bench;
  const std::int64_t run = ((window.width * shape[3]) + 7) / 8 * 8;
  const std::int64_t channels = window.stride * run;
  const TensorView folded = bench.make({shape[0], rows, columns, channels}, type);
  bench.run(cuda::Fold{bench.make(shape, type, 2), folded, window});
  std::int64_t misplaced = 0;
  with_elements(folded, [&](auto all) {
    for (std::int64_t at = 0; at < std::ssize(all); ++at) {
      const std::int64_t pixel = at / channels;
      const std::int64_t tap = at % run / shape[3];
      const std::int64_t row =
          (pixel / columns % rows * window.stride) + (at / run % window.stride) - window.padding;
      const std::int64_t column = (pixel % columns * window.stride) + tap - window.padding;
      const bool is_inside =
          tap < window.width && row >= 0 && row < shape[1] && column >= 0 && column < shape[2];
      misplaced += static_cast<float>(all[at]) == (is_inside ? 2 : 0) ? 0 : 1;
    }
  });
  CHECK(misplaced == 0);

  const ops::Window unpadded{window.height, window.width, window.stride};
  const Shape filters{17, window.height, window.width, shape[3]};
  const TensorView weight =
      bench.make({17, (window.height + window.stride - 1) / window.stride, 1, channels}, type);
  const TensorView gradient = bench.make(filters, DType::f32);
  bench.run(cuda::Fold{bench.make(filters, type, 3), weight, unpadded});
  for (const bool accumulate : {false, true}) {
    bench.run(cuda::UnfoldWeight{weight, gradient, unpadded, accumulate});
  }
  CHECK(all_are(gradient, 6));
}

TEST_CASE("the kernels that normalise and erase") {
  const DType type = any_real();
  // The second has more than the grid covers at once.
  const Shape shape = GENERATE(Shape{3, 5, 5, 3}, Shape{1, 71, 71, 3});
  Bench bench;
  const TensorView output = bench.make(shape, type);
  if (shape[0] == 3) bench.misalign_next();
  ops::NormalizeImages op{bench.make(shape, DType::u8, 255), output, {-1, -1, -1}, {4, 4, 4}};
  bench.run(op);
  CHECK(all_are(output, 0.5));

  // A box one pixel short of the image holds its middle, wherever it lies.
  const double area = std::pow(1 - (1 / static_cast<double>(shape[1])), 2);
  op.erasing = {1, area, area, 1, 1};
  op.keys = bench.make({shape[0]}, DType::i64, 7);
  bench.run(op);
  CHECK(all_are(output.slice((shape.elements() - 3) / 2, {3}), 0));
  CHECK_FALSE(all_are(output, 0));
}

TEST_CASE("the kernel that pads and cuts channels") {
  const DType type = any_real();
  Bench bench;
  const auto wide = static_cast<std::int64_t>(16 / size_of(type));
  const TensorView padded = bench.make({5, wide}, type);
  bench.run(cuda::CopyChannels{bench.make({5, 3}, type, 2), padded});
  CHECK(all_are(padded.slice(4 * wide, {3}), 2));
  CHECK(all_are(padded.slice((4 * wide) + 3, {wide - 3}), 0));

  const TensorView cut = bench.make({5, 3}, DType::f32);
  bench.run(cuda::CopyChannels{padded, cut});
  bench.run(cuda::CopyChannels{bench.make({5, 3}, type, 1), cut, true});
  CHECK(all_are(cut, 3));
}

TEST_CASE("the kernels that count top hits") {
  const DType type = any_real();
  const auto [rows, classes] = GENERATE(table<std::int64_t, std::int64_t>({{67, 10}, {3, 301}}));
  Bench bench(1);
  const TensorView logits = bench.make({rows, classes}, type, -2);
  const TensorView hits = bench.make({1}, DType::f64, 1);
  // Of equal logits the later rank first, so only the first of these is a hit.
  for (const std::int64_t target : {classes - 5, classes - 6, classes, std::int64_t{-1}}) {
    bench.run(ops::CountTopHits{logits, bench.make({rows}, DType::i32, static_cast<float>(target)),
                                hits});
  }
  CHECK(all_are(hits, static_cast<double>(1 + rows)));
}

}  // namespace millrace::testing
