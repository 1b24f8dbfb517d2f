#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include <millrace/devices/cpu/convolution/algorithms.hpp>
#include <millrace/devices/cpu/convolution/loops.hpp>

namespace millrace::cpu {
namespace {

// A panel of this depth stays in the first cache while the rows pass it, and they in the second.
constexpr std::int64_t most_depth = 256;
constexpr std::int64_t most_rows = 96;
constexpr std::size_t most_spans = 16;

/// The places on one axis of the result that are fed by the same taps. Each has the place in the
/// source that its first tap reads.
struct Kind {
  struct Place {
    std::int64_t result, source;
  };

  std::int64_t first_tap, taps;
  std::vector<Place> places;
};

/// From one tap that feeds a place of the result to the next: along the window, and in the source.
struct TapStep {
  TapStep(const Axis& axis, bool forward)
      : tap(forward ? 1 : -axis.stride / std::gcd(axis.stride, axis.dilation)),
        source(axis.dilation / (forward ? 1 : std::gcd(axis.stride, axis.dilation))) {}

  std::int64_t tap, source;
};

std::vector<Kind> kinds_along(const Axis& axis, bool forward) {
  std::vector<Kind> kinds;
  for (std::int64_t place = 0; place < (forward ? axis.outputs : axis.inputs); ++place) {
    Interval met = forward ? axis.taps_of(place) : axis.outputs_of(place);
    while (!forward && met.size() > 0 &&
           axis.input_of(met.first, axis.tap_of(met.first, place)) != place) {
      ++met.first;
    }
    const std::int64_t first = met.first;
    const std::int64_t taps =
        forward ? met.size() : parts_of(met.size(), TapStep(axis, false).source);
    const std::int64_t tap = taps == 0 ? 0 : (forward ? first : axis.tap_of(first, place));
    const std::int64_t source = taps == 0 ? 0 : (forward ? axis.input_of(place, first) : first);
    auto kind = std::ranges::find_if(
        kinds, [&](const Kind& known) { return known.first_tap == tap && known.taps == taps; });
    if (kind == kinds.end()) kind = kinds.insert(kind, {tap, taps});
    kind->places.push_back({place, source});
  }
  return kinds;
}

/// Some of the batch's pixels of one kind on each axis. They are the rows of one matmul.
struct Part {
  const Kind* down;
  const Kind* across;
  std::int64_t first, count;
};

class Direct {
 public:
  Direct(const ConvolutionJob& job, Workers& workers, Scratch& scratch)
      : job_(&job), workers_(&workers), weights_(scratch.take(Slot::work, direct_floats(job))) {}

  void run() const {
    workers_->run(panels_, [&](std::int64_t i) {
      pack_weights(*job_, i * width_, weights_ + (i * panel_step_));
    });
    const std::vector<Kind> downs = kinds_along(sizes_.down, forward_);
    const std::vector<Kind> acrosses = kinds_along(sizes_.across, forward_);
    std::vector<Part> parts;
    for (const Kind& down : downs) {
      for (const Kind& across : acrosses) {
        const std::int64_t pixels =
            sizes_.samples * std::ssize(down.places) * std::ssize(across.places);
        const std::int64_t step = even_part(pixels, most_rows, loops::tile_rows);
        for (std::int64_t first = 0; first < pixels; first += step) {
          parts.push_back({&down, &across, first, std::min(step, pixels - first)});
        }
      }
    }
    // Where the pixels are few, the threads share the columns too.
    const std::int64_t cuts =
        std::min(parts_of(8 * workers_->threads(), std::ssize(parts)), panels_);
    workers_->run_seated(std::ssize(parts) * cuts, [&](std::int64_t i, std::int64_t /*seat*/) {
      const std::int64_t cut = i / std::ssize(parts);
      compute(parts[i % parts.size()], {cut * panels_ / cuts, (cut + 1) * panels_ / cuts});
    });
  }

 private:
  void compute(const Part& part, Interval panels) const {
    std::array<std::int64_t, most_rows> sources;
    std::array<std::int64_t, most_rows> results;
    locate(part, sources.data(), results.data());
    const std::int64_t column = panels.first * width_;
    loops::Block block{.left = {forward_ ? job_->input : job_->output, 0, sources.data()},
                       .right = weights_ + (panels.first * panel_step_),
                       .right_step = width_,
                       .panel_step = panel_step_,
                       .result = {job_->result + column, 0, results.data()},
                       .rows = part.count,
                       .columns = std::min(panels.last * width_, columns_) - column};
    std::array<loops::Span, most_spans> spans;
    std::size_t count = 0;
    std::int64_t depth = 0;
    const auto flush = [&] {
      block.spans = std::span(spans).first(count);
      loops::multiply_block(block);
      block.accumulate = true;
      count = depth = 0;
    };

    // Forward and undilated, the taps of a row lie side by side in both the source and the weights.
    const TapStep next(sizes_.down, forward_);
    const std::int64_t joined =
        forward_ && next.source == 1 ? std::max<std::int64_t>(part.across->taps, 1) : 1;
    const std::int64_t length = joined * depth_;
    const std::int64_t step = even_part(length, most_depth);
    const std::int64_t source_width = forward_ ? sizes_.across.inputs : sizes_.across.outputs;
    for (std::int64_t i = 0; i < part.down->taps; ++i) {
      for (std::int64_t j = 0; j < part.across->taps; j += joined) {
        const std::int64_t tap = ((part.down->first_tap + (i * next.tap)) * sizes_.across.taps) +
                                 part.across->first_tap + (j * next.tap);
        for (std::int64_t done = 0; done < length; done += step) {
          const std::int64_t more = std::min(step, length - done);
          if (depth + more > most_depth || count == most_spans) flush();
          spans[count++] = {(((i * source_width) + j) * next.source * depth_) + done,
                            ((tap * depth_) + done) * width_, more};
          depth += more;
        }
      }
    }
    flush();
  }

  /// The offsets of each pixel's first source, and of its result.
  void locate(const Part& part, std::int64_t* sources, std::int64_t* results) const {
    const std::int64_t height = std::ssize(part.down->places);
    const std::int64_t width = std::ssize(part.across->places);
    for (std::int64_t i = 0; i < part.count; ++i) {
      const std::int64_t line = (part.first + i) / width;
      const std::int64_t sample = line / height;
      const Kind::Place y = part.down->places[line % height];
      const Kind::Place x = part.across->places[(part.first + i) % width];
      sources[i] = depth_ * (forward_ ? sizes_.input_pixel(sample, y.source, x.source)
                                      : sizes_.output_pixel(sample, y.source, x.source));
      results[i] = columns_ * (forward_ ? sizes_.output_pixel(sample, y.result, x.result)
                                        : sizes_.input_pixel(sample, y.result, x.result));
    }
  }

  const ConvolutionJob* job_;
  Workers* workers_;
  Sliding sizes_ = job_->sizes;
  bool forward_ = job_->direction == Direction::forward;
  std::int64_t depth_ = forward_ ? sizes_.in : sizes_.out;
  std::int64_t columns_ = forward_ ? sizes_.out : sizes_.in;
  std::int64_t width_ = loops::panel_width();
  std::int64_t panels_ = parts_of(columns_, width_);
  std::int64_t panel_step_ = sizes_.taps() * depth_ * width_;
  float* weights_;
};

}  // namespace

void pack_weights(const ConvolutionJob& job, std::int64_t first, float* panel) {
  const Sliding& s = job.sizes;
  const bool forward = job.direction == Direction::forward;
  const std::int64_t width = loops::panel_width();
  const std::int64_t count = std::min(width, (forward ? s.out : s.in) - first);
  const std::int64_t filter = s.taps() * s.in;
  if (count < width) std::fill_n(panel, s.taps() * (forward ? s.in : s.out) * width, 0.0F);
  if (forward) {
    loops::transpose(job.weight + (first * filter), filter, count, filter, panel, width);
    return;
  }
  for (std::int64_t tap = 0; tap < s.taps(); ++tap) {
    loops::copy_rows(job.weight + (tap * s.in) + first, filter, s.out, count,
                     panel + (tap * s.out * width), width);
  }
}

std::int64_t direct_floats(const ConvolutionJob& job) {
  const Sliding& s = job.sizes;
  const bool forward = job.direction == Direction::forward;
  const std::int64_t width = loops::panel_width();
  return parts_of(forward ? s.out : s.in, width) * width * s.taps() * (forward ? s.in : s.out);
}

void convolve_directly(const ConvolutionJob& job, Workers& workers, Scratch& scratch) {
  Direct(job, workers, scratch).run();
}

}  // namespace millrace::cpu
