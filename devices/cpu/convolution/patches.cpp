#include <algorithm>

#include <millrace/devices/cpu/convolution/algorithms.hpp>
#include <millrace/devices/cpu/convolution/loops.hpp>
#include <millrace/devices/cpu/loops.hpp>

namespace millrace::cpu {
namespace {

// The sizes of one matmul, whose three matrices then fit the second cache together.
constexpr std::int64_t most_pixels = 128;
constexpr std::int64_t most_patch_rows = 132;
constexpr std::int64_t most_columns = 256;
// It is fixed, so that the order of the sums does not depend on the number of threads.
constexpr std::int64_t wanted_tasks = 32;

/// The outputs for which a tap meets no padding.
Interval outputs_with(const Axis& axis, std::int64_t tap) {
  Interval all{0, axis.outputs};
  while (all.first < all.last && axis.input_of(all.first, tap) < 0) ++all.first;
  while (all.first < all.last && axis.input_of(all.last - 1, tap) >= axis.inputs) --all.last;
  return all;
}

/// The gradient is an [out, taps * in] matrix, and a task sums one block of it over one group of
/// pixels. A block lies within one tap, so that it can skip the padding. With few input channels it
/// spans all taps instead.
class Patches {
 public:
  explicit Patches(const ConvolutionJob& job) : job_(&job) {}

  std::int64_t floats(int threads) const {
    return (threads * seat_floats_) + ((groups_ - 1) * sizes_.out * filter_);
  }

  void run(Workers& workers, Scratch& scratch) const {
    const std::int64_t size = sizes_.out * filter_;
    float* seats = scratch.take(Slot::work, floats(workers.threads()));
    float* others = seats + (workers.threads() * seat_floats_);
    workers.run_seated(blocks_ * groups_, [&](std::int64_t i, std::int64_t seat) {
      const std::int64_t group = i / blocks_;
      compute(i % blocks_, group, seats + (seat * seat_floats_),
              group == 0 ? job_->result : others + ((group - 1) * size));
    });
    if (groups_ == 1) return;
    workers.split(size, groups_, [&](std::int64_t first, std::int64_t count) {
      for (std::int64_t i = 0; i < groups_ - 1; ++i) {
        loops::add(job_->result + first, others + (i * size) + first, count, job_->result + first);
      }
    });
  }

 private:
  void compute(std::int64_t index, std::int64_t group, float* left, float* result) const {
    const Sliding& s = sizes_;
    const std::int64_t tap = index % spans_;
    const std::int64_t column = index / spans_ % column_blocks_ * columns_;
    const std::int64_t row = index / spans_ / column_blocks_ * rows_;
    const Interval down =
        whole_ ? Interval{0, s.down.outputs} : outputs_with(s.down, tap / s.across.taps);
    const Interval across =
        whole_ ? Interval{0, s.across.outputs} : outputs_with(s.across, tap % s.across.taps);
    const std::int64_t height = down.size();
    const std::int64_t width = across.size();
    const std::int64_t pixels = s.samples * height * width;

    float* right = left + (most_pixels * left_step_);
    std::fill_n(right, (most_pixels * right_step_) + loops::widest_panel, 0.0F);
    loops::Span span{};
    loops::Block block{.left = {left, 1},
                       .left_step = left_step_,
                       .right = right,
                       .right_step = right_step_,
                       .panel_step = loops::panel_width(),
                       .result = {result + (row * filter_) + (tap * span_) + column, filter_},
                       .rows = std::min(rows_, s.out - row),
                       .columns = std::min(columns_, span_ - column),
                       .spans = {&span, 1},
                       .accumulate = job_->accumulate && group == 0};
    // A line of outputs at a time: their taps lie evenly spaced in the input.
    const std::int64_t last = (group + 1) * pixels / groups_;
    for (std::int64_t i = group * pixels / groups_; i < last;) {
      if (span.depth == most_pixels) {
        loops::multiply_block(block);
        block.accumulate = true;
        span.depth = 0;
      }
      const std::int64_t sample = i / width / height;
      const std::int64_t y = down.first + (i / width % height);
      const std::int64_t x = across.first + (i % width);
      const std::int64_t count = std::min({across.last - x, last - i, most_pixels - span.depth});
      loops::copy_rows(job_->output + (s.output_pixel(sample, y, x) * s.out) + row, s.out, count,
                       block.rows, left + (span.depth * left_step_), left_step_);
      float* patches = right + (span.depth * right_step_);
      if (whole_) {
        copy_patches(sample, y, {x, x + count}, patches);
      } else {
        const std::int64_t pixel = s.input_pixel(sample, s.down.input_of(y, tap / s.across.taps),
                                                 s.across.input_of(x, tap % s.across.taps));
        loops::copy_rows(job_->input + (pixel * s.in) + column, s.across.stride * s.in, count,
                         block.columns, patches, right_step_);
      }
      i += count;
      span.depth += count;
    }
    loops::multiply_block(block);
  }

  void copy_patches(std::int64_t sample, std::int64_t y, Interval line, float* patches) const {
    const Sliding& s = sizes_;
    const Interval down = s.down.taps_of(y);
    for (std::int64_t x = line.first; x < line.last;) {
      const Interval across = s.across.taps_of(x);
      std::int64_t count = 1;
      while (x + count < line.last && s.across.taps_of(x + count) == across) ++count;
      if (down.size() * across.size() < s.taps()) std::fill_n(patches, count * right_step_, 0.0F);
      // Undilated, the taps of a row lie side by side.
      const std::int64_t joined = s.across.dilation == 1 ? across.size() : 1;
      for (std::int64_t i = down.first; i < down.last; ++i) {
        for (std::int64_t j = across.first; j < across.last; j += joined) {
          const std::int64_t pixel =
              s.input_pixel(sample, s.down.input_of(y, i), s.across.input_of(x, j));
          loops::copy_rows(job_->input + (pixel * s.in), s.across.stride * s.in, count,
                           joined * s.in, patches + (((i * s.across.taps) + j) * s.in),
                           right_step_);
        }
      }
      x += count;
      patches += count * right_step_;
    }
  }

  const ConvolutionJob* job_;
  Sliding sizes_ = job_->sizes;
  std::int64_t filter_ = sizes_.taps() * sizes_.in;
  bool whole_ = sizes_.in < 32;
  std::int64_t span_ = whole_ ? filter_ : sizes_.in;
  std::int64_t spans_ = filter_ / span_;
  std::int64_t columns_ = whole_ ? span_ : even_part(span_, most_columns, loops::widest_panel);
  std::int64_t column_blocks_ = parts_of(span_, columns_);
  std::int64_t rows_ = even_part(sizes_.out, most_patch_rows, 2);
  std::int64_t blocks_ = spans_ * column_blocks_ * parts_of(sizes_.out, rows_);
  std::int64_t groups_ =
      std::min(parts_of(wanted_tasks, blocks_),
               parts_of(sizes_.samples* sizes_.output_pixels(), 2 * most_pixels));
  std::int64_t left_step_ = staggered(rows_);
  std::int64_t right_step_ = staggered(columns_);
  std::int64_t seat_floats_ = (most_pixels * (left_step_ + right_step_)) + loops::widest_panel;
};

}  // namespace

std::int64_t patch_floats(const ConvolutionJob& job, int threads) {
  return Patches(job).floats(threads);
}

void convolve_by_patches(const ConvolutionJob& job, Workers& workers, Scratch& scratch) {
  Patches(job).run(workers, scratch);
}

}  // namespace millrace::cpu
