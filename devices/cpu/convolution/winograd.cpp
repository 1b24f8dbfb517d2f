// Winograd's minimal filtering for 3x3 windows with stride 1. A tile of 4x4 outputs takes 36
// multiplications for each pair of channels instead of 144, as one matmul for each point.

#include <algorithm>

#include <millrace/devices/cpu/convolution/algorithms.hpp>
#include <millrace/devices/cpu/convolution/loops.hpp>

namespace millrace::cpu {
namespace {

using loops::Square;
using loops::Transform;

// Transformed weights are four times as large, so wide layers are done in slabs of channels that
// stay in the last cache.
constexpr std::int64_t most_slab_floats = 2'400'000;
constexpr std::int64_t most_tile_depth = 256;

/// A matrix for each point.
struct Planes {
  std::int64_t points, row_step, plane_step;
  float* start = nullptr;

  Planes(std::int64_t points, std::int64_t rows, std::int64_t row_step)
      : points(points), row_step(row_step), plane_step(staggered(rows * row_step)) {}

  std::int64_t floats() const { return points * plane_step; }
  float* plane(std::int64_t point) const { return start + (point * plane_step); }

  Planes at(float* memory) const {
    Planes placed = *this;
    placed.start = memory;
    return placed;
  }

  template <class T>
  Square<T> row(std::int64_t index) const {
    Square<T> square;
    for (std::int64_t i = 0; i < points; ++i) square[i] = plane(i) + (index * row_step);
    return square;
  }
};

struct Image {
  std::int64_t height, width, channels;
};

/// Cuts a batch of images into tiles, in the order of their pixels.
struct Tiling {
  int side;
  std::int64_t down, across, count;

  Tiling(int side, std::int64_t samples, const Image& image)
      : side(side),
        down(parts_of(image.height, side)),
        across(parts_of(image.width, side)),
        count(samples * down * across) {}

  std::int64_t points() const { return (side + 2) * (side + 2); }

  /// About the rows of pixels that some tiles cover.
  Upcoming rows_of(const float* pixels, const Image& image, std::int64_t first,
                   std::int64_t tiles) const {
    const auto start_of = [&](std::int64_t line) {
      const std::int64_t row = (line / down * image.height) + (line % down * side);
      return std::min(row, count / across / down * image.height) * image.width * image.channels;
    };
    const std::int64_t start = start_of(first / across);
    return {pixels + start, 4 * (start_of(parts_of(first + tiles, across)) - start)};
  }

  /// The square of `size` pixels a side that starts `margin` above and left of a tile. Its pixels
  /// beyond the image are `outside`.
  template <class T>
  Square<T> square(T* pixels, const Image& image, std::int64_t tile, int size, std::int64_t margin,
                   T* outside) const {
    const std::int64_t top = (tile / across % down * side) - margin;
    const std::int64_t left = (tile % across * side) - margin;
    T* sample = pixels + (tile / across / down * image.height * image.width * image.channels);
    Square<T> places;
    T** place = places.data();
    for (std::int64_t y = top; y < top + size; ++y) {
      for (std::int64_t x = left; x < left + size; ++x) {
        const bool is_inside = y >= 0 && y < image.height && x >= 0 && x < image.width;
        *place++ = is_inside ? sample + (((y * image.width) + x) * image.channels) : outside;
      }
    }
    return places;
  }
};

Image input_of(const Sliding& s) {
  return {s.down.inputs, s.across.inputs, s.in};
}

Image output_of(const Sliding& s) {
  return {s.down.outputs, s.across.outputs, s.out};
}

std::int64_t in_whole_panels(std::int64_t channels) {
  return parts_of(channels, loops::widest_panel) * loops::widest_panel;
}

/// 24 or 32 channels of the last one.
bool fills_panels(std::int64_t channels) {
  const std::int64_t spare = in_whole_panels(channels) - channels;
  return spare == 0 || spare == 8;
}

std::int64_t slab_of(std::int64_t channels, std::int64_t floats_each) {
  const std::int64_t most =
      most_slab_floats / floats_each / loops::widest_panel * loops::widest_panel;
  return even_part(channels, std::max(most, loops::widest_panel), loops::widest_panel);
}

/// How `to_images` cuts its work, and lays out its scratch memory.
struct ImagePlan {
  std::int64_t slab, step;
  Planes weights, patches, products;
  std::int64_t seat_floats, floats;
};

ImagePlan plan_images(const ConvolutionJob& job, int side, std::int64_t threads) {
  const Sliding& s = job.sizes;
  const bool forward = job.direction == Direction::forward;
  const Image result = forward ? output_of(s) : input_of(s);
  const Tiling tiling(side, s.samples, result);
  const std::int64_t points = tiling.points();
  const std::int64_t depth = forward ? s.in : s.out;
  const std::int64_t width = loops::panel_width();
  const std::int64_t slab = slab_of(result.channels, points * depth);

  // A thread takes a few tiles through all three steps, while they are in its cache.
  const std::int64_t most_tiles = depth <= 64 ? 18 : (depth <= 128 ? 36 : 72);
  const std::int64_t step = even_part(parts_of(tiling.count, threads), most_tiles, 2);
  const Planes weights(points, slab / width, depth * width);
  const Planes patches(points, step, staggered(depth));
  const Planes products(points, step, staggered(slab));
  const std::int64_t seat_floats =
      std::max(patches.floats() + products.floats() + slab, 9 * depth * width);
  const std::int64_t floats = staggered(depth) + weights.floats() + (threads * seat_floats);
  return {slab, step, weights, patches, products, seat_floats, floats};
}

/// The input's gradient is a convolution too: of the output's gradient, with the taps reversed.
void to_images(const ConvolutionJob& job, int side, Workers& workers, Scratch& scratch) {
  const Sliding& s = job.sizes;
  const bool forward = job.direction == Direction::forward;
  const float* pixels = forward ? job.input : job.output;
  const Image source = forward ? input_of(s) : output_of(s);
  const Image result = forward ? output_of(s) : input_of(s);
  const std::int64_t margin = forward ? s.down.padding : 2 - s.down.padding;
  const Tiling tiling(side, s.samples, result);
  const std::int64_t points = tiling.points();
  const std::int64_t depth = source.channels;
  const std::int64_t width = loops::panel_width();
  auto [slab, step, weights, patches, products, seat_floats, floats] =
      plan_images(job, side, workers.threads());
  float* zeros = scratch.take(Slot::work, floats);
  std::fill_n(zeros, depth, 0.0F);
  weights.start = zeros + staggered(depth);
  float* seats = weights.start + weights.floats();

  for (std::int64_t first = 0; first < result.channels; first += slab) {
    const std::int64_t columns = std::min(slab, result.channels - first);
    workers.run_seated(parts_of(columns, width), [&](std::int64_t panel, std::int64_t seat) {
      float* packed = seats + (seat * seat_floats);
      pack_weights(job, first + (panel * width), packed);
      Square<const float> taps;
      for (int i = 0; i < 9; ++i) taps[forward ? i : 8 - i] = packed + (i * depth * width);
      loops::transform(Transform::from_taps, side, taps, weights.row<float>(panel), depth * width);
    });
    workers.run_seated(parts_of(tiling.count, step), [&](std::int64_t part, std::int64_t seat) {
      const Planes left = patches.at(seats + (seat * seat_floats));
      const Planes sums = products.at(left.start + left.floats());
      float* unused = sums.start + sums.floats();
      const std::int64_t tiles = std::min(step, tiling.count - (part * step));
      for (std::int64_t i = 0; i < tiles; ++i) {
        loops::transform(
            Transform::from_patch, side,
            tiling.square<const float>(pixels, source, (part * step) + i, side + 2, margin, zeros),
            left.row<float>(i), depth);
      }
      const Upcoming written = tiling.rows_of(job.result, result, part * step, tiles);
      const Upcoming read = tiling.rows_of(pixels, source, (part + workers.threads()) * step, step);
      for (std::int64_t point = 0; point < points; ++point) {
        for (std::int64_t done = 0; done < depth; done += most_tile_depth) {
          const loops::Span span{done, done * width, std::min(most_tile_depth, depth - done)};
          loops::multiply_block({.left = {left.plane(point), left.row_step},
                                 .right = weights.plane(point),
                                 .right_step = width,
                                 .panel_step = weights.row_step,
                                 .result = {sums.plane(point), sums.row_step},
                                 .rows = tiles,
                                 .columns = parts_of(columns, width) * width,
                                 .spans = {&span, 1},
                                 .accumulate = done > 0,
                                 .next = {written.part(point, points), read.part(point, points)}});
        }
      }
      for (std::int64_t i = 0; i < tiles; ++i) {
        loops::transform(
            Transform::to_tile, side, sums.row<const float>(i),
            tiling.square(job.result + first, result, (part * step) + i, side, 0, unused), columns);
      }
    });
  }
}

/// The same for `to_weight`.
struct WeightPlan {
  std::int64_t slab, step, widest;
  Planes patches, gradients, sums;

  std::int64_t floats() const {
    return widest + patches.floats() + gradients.floats() + sums.floats();
  }
};

WeightPlan plan_weight(const Sliding& s, int side) {
  const Tiling tiling(side, s.samples, output_of(s));
  const std::int64_t points = tiling.points();
  const std::int64_t slab = slab_of(s.out, points * s.in);
  const std::int64_t step = even_part(tiling.count, 128);
  return {slab,
          step,
          std::max(in_whole_panels(s.in), slab),
          {points, step, staggered(in_whole_panels(s.in))},
          {points, step, staggered(slab)},
          {points, slab, staggered(in_whole_panels(s.in))}};
}

/// The threads transform a run of tiles together, and then share out the points.
void to_weight(const ConvolutionJob& job, int side, Workers& workers, Scratch& scratch) {
  const Sliding& s = job.sizes;
  const Tiling tiling(side, s.samples, output_of(s));
  const std::int64_t points = tiling.points();
  const WeightPlan plan = plan_weight(s, side);
  auto [slab, step, widest, patches, gradients, sums] = plan;
  float* zeros = scratch.take(Slot::work, plan.floats());
  std::fill_n(zeros, widest, 0.0F);
  patches.start = zeros + widest;
  gradients.start = patches.start + patches.floats();
  sums.start = gradients.start + gradients.floats();

  for (std::int64_t first = 0; first < s.out; first += slab) {
    const std::int64_t rows = std::min(slab, s.out - first);
    for (std::int64_t done = 0; done < tiling.count; done += step) {
      const loops::Span span{0, 0, std::min(step, tiling.count - done)};
      const bool has_patches = first > 0 && step == tiling.count;
      const std::int64_t run = 8;
      workers.run_seated(parts_of(span.depth, run), [&](std::int64_t part, std::int64_t /*seat*/) {
        for (std::int64_t i = part * run; i < std::min((part + 1) * run, span.depth); ++i) {
          loops::transform(Transform::from_tile, side,
                           tiling.square<const float>(job.output + first, output_of(s), done + i,
                                                      side, 0, zeros),
                           gradients.row<float>(i), rows);
          if (has_patches) continue;
          loops::transform(Transform::from_patch, side,
                           tiling.square<const float>(job.input, input_of(s), done + i, side + 2,
                                                      s.down.padding, zeros),
                           patches.row<float>(i), s.in);
        }
      });
      const Upcoming inputs = tiling.rows_of(job.input, input_of(s), done + step, step);
      const Upcoming outputs = tiling.rows_of(job.output, output_of(s), done + step, step);
      workers.run_seated(points, [&](std::int64_t point, std::int64_t /*seat*/) {
        loops::multiply_block({.left = {gradients.plane(point), 1},
                               .left_step = gradients.row_step,
                               .right = patches.plane(point),
                               .right_step = patches.row_step,
                               .panel_step = loops::panel_width(),
                               .result = {sums.plane(point), sums.row_step},
                               .rows = rows,
                               .columns = in_whole_panels(s.in),
                               .spans = {&span, 1},
                               .accumulate = done > 0,
                               .next = {inputs.part(point, points), outputs.part(point, points)}});
      });
    }
    workers.run_seated(rows, [&](std::int64_t row, std::int64_t /*seat*/) {
      Square<float> taps;
      for (int i = 0; i < 9; ++i) taps[i] = job.result + ((((first + row) * 9) + i) * s.in);
      loops::transform(job.accumulate ? Transform::add_to_taps : Transform::to_taps, side,
                       sums.row<const float>(row), taps, s.in);
    });
  }
}

}  // namespace

int winograd_tile(const ConvolutionJob& job) {
  const Sliding& s = job.sizes;
  if (s.down.taps != 3 || s.across.taps != 3 || s.down.stride != 1 || s.down.dilation != 1 ||
      !fills_panels(s.in) || !fills_panels(s.out)) {
    return 0;
  }
  // In multiply-adds for each pair of channels. Transforming a point takes about as long as 16 of
  // them for each channel of an image, and as 8 for a weight.
  int best = 0;
  std::int64_t least = s.samples * s.down.meetings() * s.across.meetings();
  for (const int side : {3, 4}) {
    const Tiling tiling(side, s.samples,
                        job.direction == Direction::to_input ? input_of(s) : output_of(s));
    const std::int64_t products = tiling.points() * tiling.count;
    const std::int64_t work =
        products + (16 * products / s.in) + (16 * products / s.out) + (8 * tiling.points());
    if (work >= least) continue;
    best = side;
    least = work;
  }
  return best;
}

std::int64_t winograd_floats(const ConvolutionJob& job, int tile, int threads) {
  return job.direction == Direction::to_weight ? plan_weight(job.sizes, tile).floats()
                                               : plan_images(job, tile, threads).floats;
}

void convolve_by_winograd(const ConvolutionJob& job, int tile, Workers& workers, Scratch& scratch) {
  (job.direction == Direction::to_weight ? to_weight : to_images)(job, tile, workers, scratch);
}

}  // namespace millrace::cpu
