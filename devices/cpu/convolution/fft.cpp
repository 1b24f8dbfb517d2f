// The input lies one pixel from the corner of its square, and the taps and the output in it. Then
//
//     output = input * conjugate(weight)
//     input gradient = output gradient * weight
//     conjugate(weight gradient) = output gradient * conjugate(input)
//
// and what wraps around meets only the row and the column of zeros.

#include <algorithm>
#include <bit>

#include <millrace/devices/cpu/convolution/algorithms.hpp>
#include <millrace/devices/cpu/convolution/fft.hpp>
#include <millrace/devices/cpu/convolution/fft_loops.hpp>

namespace millrace::cpu {
namespace {

using loops::Complex;
using loops::spectrum_panel;

int side_for(const Shape& images) {
  const auto longest = static_cast<std::uint64_t>(std::max(images[1], images[2]));
  return std::max(static_cast<int>(std::bit_ceil(longest + 1)), 4);
}

/// The spectra of some images: a matrix for each point, with a row for each image.
struct Spectra {
  int side;
  std::int64_t row_step, panel_step, point_step;
  Complex* start = nullptr;

  static Spectra in_rows(int side, std::int64_t rows, std::int64_t channels) {
    const std::int64_t row = staggered(parts_of(channels, spectrum_panel) * spectrum_panel);
    return {side, row, spectrum_panel, staggered(rows * row)};
  }
  static Spectra in_panels(int side, std::int64_t rows, std::int64_t channels) {
    const std::int64_t panel = rows * spectrum_panel;
    return {side, spectrum_panel, panel, staggered(parts_of(channels, spectrum_panel) * panel)};
  }

  Spectra at(void* memory) const {
    return {side, row_step, panel_step, point_step, static_cast<Complex*>(memory)};
  }
  Complex* end() const { return start + words(); }
  std::int64_t points() const { return side * side / 2; }
  std::int64_t words() const { return points() * point_step; }
  Complex* point(std::int64_t index) const { return start + (index * point_step); }
  loops::Spectrum row(std::int64_t index, bool is_conjugate = false) const {
    return {side, start + (index * row_step), point_step, panel_step, is_conjugate};
  }
  Upcoming after(std::int64_t index) const { return {point(index + 1), 4 * point_step}; }
};

template <class T>
loops::Inset<T> image_of(const TensorView& images, std::int64_t index, std::int64_t margin = 0) {
  const Shape& shape = images.shape;
  return {images.as<T>() + (index * shape[1] * shape[2] * shape[3]), shape[1], shape[2], shape[3],
          margin};
}

/// Of the job's input or output, or of their gradients.
template <class T>
loops::Inset<T> sample_of(const FftJob& job, bool is_input, std::int64_t sample) {
  if (is_input) return image_of<T>(job.input, sample, 1);
  loops::Inset<T> image = image_of<T>(job.output, sample);
  if (job.pool.winners) image.winners = image_of<std::uint8_t>(job.pool.winners, sample).values;
  return image;
}

/// How a job is cut, and what lies in its scratch memory.
struct FftPlan {
  explicit FftPlan(const FftJob& job)
      : forward(job.direction == Direction::forward),
        to_weight(job.direction == Direction::to_weight),
        side(side_for(job.input.shape)),
        samples(job.input.shape[0]),
        depth((forward ? job.input : job.output).shape[3]),
        columns((forward ? job.output : job.input).shape[3]) {}

  bool forward, to_weight;
  int side;
  /// The channels of the left factor, and those of the right one and the result.
  std::int64_t samples, depth, columns;
  std::int64_t panels = parts_of(columns, spectrum_panel);
  /// Of one point of the weight's gradient.
  std::int64_t sums = depth * panels * 2 * spectrum_panel;
  /// Where those are small, each half of the batch has its own, and its own threads.
  std::int64_t groups = to_weight && samples > 1 && side * side * sums <= 4'200'000 ? 2 : 1;
  /// The samples that go through all steps together, while their spectra are in a cache. Each such
  /// run reads all of the weight's spectra, or all of its gradient's sums and writes them back.
  std::int64_t step =
      even_part(parts_of(samples, groups),
                (to_weight ? 4 / groups : 1) *
                    std::clamp<std::int64_t>(1'000'000 / (side * side * (depth + columns)), 18, 48),
                6);
  Spectra left = Spectra::in_rows(side, step, depth);
  Spectra right = Spectra::in_panels(side, to_weight ? step : depth, columns);
  Spectra result = Spectra::in_rows(side, to_weight ? depth : step, columns);
  /// For the sums, or for the transposed weight.
  std::int64_t other_floats =
      to_weight ? left.points() * sums : staggered(parts_of(9 * depth * columns, 2));
  /// A thread's square, and unless its group has them, its own `left` and `result`.
  std::int64_t seat_floats =
      loops::square_floats(side) + (to_weight ? 0 : left.words() + result.words());
  std::int64_t group_floats =
      other_floats + right.words() + (to_weight ? left.words() + result.words() : 0);
};

class Fft : FftPlan {
 public:
  Fft(const FftJob& job, Workers& workers, Scratch& scratch)
      : FftPlan(job),
        job_(&job),
        workers_(&workers),
        other_(scratch.take(Slot::work, fft_floats(job, workers.threads()))) {
    right = right.at(other_ + other_floats);
    // The lanes past the last channel are multiplied too, and must not slow that down.
    for (std::int64_t group = 0; group < groups && columns % spectrum_panel != 0; ++group) {
      std::fill_n(right.start + (group * group_floats), right.words(), 0);
    }
  }

  /// A thread takes each run of samples through all steps, since another core's cache may be far.
  void find_images() const {
    const TensorView filters = forward ? transposed_weight() : job_->weight;
    share_out(depth, [&](std::int64_t i, float* square) {
      loops::to_spectrum(image_of<const std::uint16_t>(filters, i), right.row(i, !forward), square);
    });
    workers_->run_seated(parts_of(samples, step), [&](std::int64_t run, std::int64_t seat) {
      float* square = square_of(seat);
      const Spectra sources = left.at(square + loops::square_floats(side));
      const Spectra products = result.at(sources.end());
      const std::int64_t first = run * step;
      const std::int64_t count = std::min(step, samples - first);
      for (std::int64_t i = 0; i < count; ++i) {
        loops::to_spectrum(sample_of<const std::uint16_t>(*job_, forward, first + i),
                           sources.row(i), square);
      }
      for (std::int64_t point = 0; point < left.points(); ++point) {
        loops::multiply_complex(
            {.left = sources.point(point),
             .row_step = left.row_step,
             .depth_step = 1,
             .right = right.point(point),
             .panel_step = right.panel_step,
             .rows = count,
             .depth = depth,
             .panels = panels,
             .result = products.point(point),
             .result_step = result.row_step,
             .next = {sources.after(point), right.after(point), products.after(point)}});
      }
      for (std::int64_t i = 0; i < count; ++i) {
        loops::from_spectrum(products.row(i), sample_of<std::uint16_t>(*job_, !forward, first + i),
                             square);
      }
    });
  }

  void find_weight() const {
    workers_->run(groups, [&](std::int64_t group) { sum_products(group); });
    share_out(depth, [&](std::int64_t i, float* square) {
      const loops::Inset<float> filter = image_of<float>(job_->weight, i);
      if (!job_->accumulate) std::fill_n(filter.values, 9 * columns, 0.0F);
      for (std::int64_t group = 0; group < groups; ++group) {
        loops::add_from_spectrum(products_of(group).row(i, true), filter, square);
      }
    });
  }

 private:
  /// A group's threads transform a run of samples together, and then share out the points.
  void sum_products(std::int64_t group) const {
    float* partials = other_ + (group * group_floats);
    const Spectra inputs = right.at(partials + other_floats);
    const Spectra gradients = left.at(inputs.end());
    const Spectra products = products_of(group);
    const std::int64_t threads = parts_of(workers_->threads(), groups);
    const Interval seats{group * threads, (group + 1) * threads};
    const Interval own{group * samples / groups, (group + 1) * samples / groups};
    for (std::int64_t first = own.first; first < own.last; first += step) {
      const std::int64_t count = std::min(step, own.last - first);
      share_among(seats, count, [&](std::int64_t i, float* square) {
        for (const bool is_input : {false, true}) {
          loops::to_spectrum(sample_of<const std::uint16_t>(*job_, is_input, first + i),
                             (is_input ? inputs : gradients).row(i), square);
        }
      });
      share_among(seats, left.points(), [&](std::int64_t point, float* /*square*/) {
        float* partial = partials + (point * sums);
        loops::multiply_complex(
            {.left = gradients.point(point),
             .row_step = 1,
             .depth_step = left.row_step,
             .right = inputs.point(point),
             .panel_step = right.panel_step,
             .rows = depth,
             .depth = count,
             .panels = panels,
             .partial = partial,
             .resumes = first > own.first,
             .result = first + count == own.last ? products.point(point) : nullptr,
             .result_step = result.row_step,
             .next = {gradients.after(point), inputs.after(point), {partial + sums, 4 * sums}}});
      });
    }
  }

  Spectra products_of(std::int64_t group) const {
    return result.at(other_ + ((group + 1) * group_floats) - result.words());
  }

  float* square_of(std::int64_t seat) const {
    return other_ + (groups * group_floats) + (seat * seat_floats);
  }

  /// Calls `body(i, square)`. A thread takes one stretch, since each call prefetches for the next.
  template <class Body>
  void share_among(Interval seats, std::int64_t count, const Body& body) const {
    const std::int64_t runs = std::min(count, seats.size());
    workers_->run(runs, [&](std::int64_t run) {
      const FlushDenormals flush;
      for (std::int64_t i = run * count / runs; i < (run + 1) * count / runs; ++i) {
        body(i, square_of(seats.first + run));
      }
    });
  }

  template <class Body>
  void share_out(std::int64_t count, const Body& body) const {
    share_among({0, workers_->threads()}, count, body);
  }

  /// [in, 3, 3, out]
  TensorView transposed_weight() const {
    const TensorView transposed{other_, {depth, 3, 3, columns}, DType::bf16};
    const auto* from = job_->weight.as<const std::uint16_t>();
    workers_->run(panels, [&](std::int64_t panel) {
      const std::int64_t last = std::min((panel + 1) * spectrum_panel, columns);
      for (std::int64_t place = 0; place < 9 * depth; ++place) {
        auto* to =
            transposed.as<std::uint16_t>() + (((place % depth * 9) + (place / depth)) * columns);
        for (std::int64_t i = panel * spectrum_panel; i < last; ++i) {
          to[i] = from[(i * 9 * depth) + place];
        }
      }
    });
    return transposed;
  }

  const FftJob* job_;
  Workers* workers_;
  float* other_;
};

}  // namespace

bool suits_fft(const TensorView& input, std::int64_t out, const ops::Window& window) {
  if (input.type != DType::bf16 || window != ops::Window{3, 3, 1, 1}) return false;
  const Shape& shape = input.shape;
  const std::int64_t side = side_for(shape);
  // Fewer samples would not repay the weight's transform, and a larger one leaves the cache.
  return side <= 32 && 2 * shape[1] * shape[2] >= side * side && shape[0] >= 64 &&
         std::min(shape[3], out) >= 16 && side * side * shape[3] * out <= 8'400'000 &&
         loops::multiplies_bf16();
}

std::optional<FftJob> fft_job(const ops::Convolution& op) {
  if (op.bias || !suits_fft(op.input, op.output.shape[3], op.window)) return std::nullopt;
  return FftJob{Direction::forward, op.input, op.weight, op.output, op.pool};
}

std::optional<FftJob> fft_job(const ops::ConvolutionInputGradient& op) {
  const TensorView& output = op.output_gradient;
  if (op.accumulate || !suits_fft(op.input_gradient, output.shape[3], op.window))
    return std::nullopt;
  return FftJob{Direction::to_input, op.input_gradient, op.weight, output, op.pool};
}

std::optional<FftJob> fft_job(const ops::ConvolutionParameterGradient& op) {
  const TensorView& output = op.output_gradient;
  if (!suits_fft(op.input, output.shape[3], op.window)) return std::nullopt;
  return FftJob{Direction::to_weight, op.input, op.weight_gradient, output, op.pool, op.accumulate};
}

void convolve_by_fft(const FftJob& job, Workers& workers, Scratch& scratch) {
  const Fft fft(job, workers, scratch);
  job.direction == Direction::to_weight ? fft.find_weight() : fft.find_images();
}

std::int64_t fft_floats(const FftJob& job, int threads) {
  const FftPlan plan(job);
  return plan.groups * (plan.group_floats + (parts_of(threads, plan.groups) * plan.seat_floats));
}

}  // namespace millrace::cpu
