#include <algorithm>

#include <millrace/devices/backend/erased_box.hpp>
#include <millrace/devices/cpu/image_loops.hpp>
#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>

namespace millrace::cpu {
namespace {

/// Calls `body(sample, y)` for each row of a batch of images.
template <class Body>
void for_image_rows(Workers& workers, const Shape& shape, const Body& body) {
  const std::int64_t height = shape[1];
  workers.for_each(shape[0] * height, shape[2] * shape[3],
                   [&](std::int64_t row) { body(row / height, row % height); });
}

}  // namespace

void Kernels::run(const ops::NormalizeImages& op) {
  const auto height = static_cast<int>(op.input.shape[1]);
  const auto width = static_cast<int>(op.input.shape[2]);
  const std::int64_t channels = op.input.shape[3];
  const std::int64_t size = channels * height * width;
  loops::Cycle scale;
  loops::Cycle shift;
  for (std::size_t i = 0; i < scale.size(); ++i) {
    const double deviation = op.deviation[i % channels];
    scale[i] = static_cast<float>(1 / (255 * deviation));
    shift[i] = static_cast<float>(-op.mean[i % channels] / deviation);
  }
  float* output = place(op.output, Slot::result);
  workers_.for_each(op.input.shape[0], size, [&](std::int64_t sample) {
    float* image = output + (sample * size);
    loops::scale_bytes(op.input.as<std::uint8_t>() + (sample * size), size, scale, shift, image);
    if (op.erasing.probability == 0) return;
    const backend::ErasedBox box =
        backend::erased_box(op.erasing, op.keys.as<std::uint64_t>()[sample], height, width);
    for (std::int64_t y = box.top; y < box.top + box.height; ++y) {
      std::fill_n(image + (((y * width) + box.left) * channels), box.width * channels, 0.0F);
    }
  });
  settle(output, op.output);
}

void Kernels::pool(const TensorView& input, const TensorView& output, const ops::Window& window,
                   bool largest, const TensorView& winners) {
  const Sliding sizes(input.shape, output.shape, window);
  const float* from = widened(input, Slot::left);
  float* to = place(output, Slot::result);
  for_image_rows(workers_, output.shape, [&](std::int64_t sample, std::int64_t y) {
    if (largest) {
      loops::max_pool(sizes, sample, y, from, to, winners.as<std::uint8_t>());
    } else {
      loops::average_pool(sizes, sample, y, from, to);
    }
  });
  settle(to, output);
}

void Kernels::unpool(const TensorView& output_gradient, const TensorView& input_gradient,
                     const ops::Window& window, const TensorView& winners) {
  const Sliding sizes(input_gradient.shape, output_gradient.shape, window);
  const float* from = widened(output_gradient, Slot::left);
  float* to = place(input_gradient, Slot::result);
  for_image_rows(workers_, input_gradient.shape, [&](std::int64_t sample, std::int64_t y) {
    loops::unpool(sizes, sample, y, from, winners.as<std::uint8_t>(), to);
  });
  settle(to, input_gradient);
}

void Kernels::run(const ops::MaxPool& op) {
  pool(op.input, op.output, op.window, true, op.winners);
}

void Kernels::run(const ops::MaxPoolGradient& op) {
  unpool(op.output_gradient, op.input_gradient, op.window, op.winners);
}

void Kernels::run(const ops::AveragePool& op) {
  pool(op.input, op.output, op.window, false, {});
}

void Kernels::run(const ops::AveragePoolGradient& op) {
  unpool(op.output_gradient, op.input_gradient, op.window, {});
}

void Kernels::interpolate(const backend::InterpolationJob& job) {
  const float* source = widened(job.source, Slot::left);
  float* result = place(job.result, Slot::result);
  const std::int64_t channels = job.result.shape[3];
  const std::int64_t source_line = channels * job.across.sources();
  const std::int64_t result_line = channels * job.across.results();
  for_image_rows(workers_, job.result.shape, [&](std::int64_t sample, std::int64_t y) {
    float* line = result + (((sample * job.down.results()) + y) * result_line);
    std::fill_n(line, result_line, 0.0F);
    const auto rows = job.down.sources_of(static_cast<int>(y));
    for (int x = 0; x < job.across.results(); ++x) {
      const auto columns = job.across.sources_of(x);
      for (int row = rows.first; row < rows.end; ++row) {
        const float* from = source + (((sample * job.down.sources()) + row) * source_line);
        const float weight = job.down.weight(static_cast<int>(y), row);
        for (int column = columns.first; column < columns.end; ++column) {
          loops::add_scaled(from + (column * channels), weight * job.across.weight(x, column),
                            channels, line + (x * channels));
        }
      }
    }
  });
  settle(result, job.result);
}

void Kernels::run(const ops::Upsample& op) {
  interpolate(backend::InterpolationJob(op));
}

void Kernels::run(const ops::UpsampleGradient& op) {
  interpolate(backend::InterpolationJob(op));
}

}  // namespace millrace::cpu
