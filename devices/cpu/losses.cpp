#include <algorithm>
#include <cmath>
#include <limits>

#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>

namespace millrace::cpu {
namespace {

float full_scale(const ops::LossGradient& gradient) {
  return gradient.scale * (gradient.loss_scale ? *gradient.loss_scale.as<float>() : 1);
}

/// Calls `body(row, values, gradient)` with each row of `matrix` as f32, and with room for the
/// row's gradient, which may be the same memory. Stores that in `gradients`, unless it is none.
template <class Body>
void for_rows(Workers& workers, Scratch& scratch, const TensorView& matrix,
              const TensorView& gradients, const Body& body) {
  const std::int64_t rows = matrix.shape[0];
  const std::int64_t width = matrix.shape[1];
  const bool wide = matrix.type == DType::f32;
  const std::int64_t room = width + 16;  // no two seats share a cache line
  float* spares = scratch.take(Slot::work, workers.threads() * room);
  const std::int64_t step = rows * width < Workers::least_shared_elements
                                ? rows
                                : std::max<std::int64_t>(Workers::part_elements / width, 1);
  workers.run_seated((rows + step - 1) / step, [&](std::int64_t part, std::int64_t seat) {
    float* spare = spares + (seat * room);
    for (std::int64_t row = part * step; row < std::min(rows, (part + 1) * step); ++row) {
      const std::int64_t start = row * width;
      if (wide) {
        body(row, matrix.as<float>() + start, gradients ? gradients.as<float>() + start : spare);
      } else {
        loops::widen(matrix, start, width, spare);
        body(row, spare, spare);
        if (gradients) loops::narrow(spare, width, gradients, start);
      }
    }
  });
}

template <class Total>
void accumulate_metrics(const ops::AccumulateMetrics& op) {
  const auto* losses = op.losses.as<float>();
  const auto* predictions = op.predictions.as<std::int32_t>();
  const auto* targets = op.targets.as<std::int32_t>();
  auto* totals = op.totals.as<Total>();
  const std::int64_t classes = (op.totals.elements() - ops::AccumulateMetrics::per_class) / 3;
  const auto count_class = [&](int run, std::int32_t label) {
    if (label >= 0 && label < classes)
      ++totals[ops::AccumulateMetrics::per_class + (run * classes) + label];
  };

  double loss_sum = 0;
  double count = 0;
  double correct = 0;
  for (std::int64_t row = 0, rows = op.losses.elements(); row < rows; ++row) {
    if (targets != nullptr) {
      if (targets[row] < 0) continue;
      if (predictions[row] == targets[row]) {
        ++correct;
        count_class(0, targets[row]);
      }
      count_class(1, predictions[row]);
      count_class(2, targets[row]);
    }
    loss_sum += losses[row];
    ++count;
  }
  const auto add = [](Total& total, double more) { total = static_cast<Total>(total + more); };
  add(totals[ops::AccumulateMetrics::loss_sum], loss_sum);
  add(totals[ops::AccumulateMetrics::count], count);
  add(totals[ops::AccumulateMetrics::correct], correct);
}

}  // namespace

void Kernels::run(const ops::CrossEntropy& op) {
  const std::int64_t width = op.logits.shape[1];
  const std::int64_t classes = op.classes != 0 ? op.classes : width;
  const float scale = full_scale(op.gradient);
  const float on_target = 1 - op.smoothing;
  const float on_each = op.smoothing / static_cast<float>(classes);
  const auto each_row = [&](std::int64_t row, const float* logits, float* gradient) {
    const std::int32_t target = op.targets.as<std::int32_t>()[row];
    const bool valid = target >= 0 && target < classes;
    const float target_logit = valid ? logits[target] : 0;
    const loops::Softmax softmax = loops::softmax(logits, classes, gradient);
    std::fill(gradient + classes, gradient + width, 0.0F);
    op.predictions.as<std::int32_t>()[row] = softmax.best;
    float& loss = op.losses.as<float>()[row];
    if (!valid) {
      loss = target < 0 ? 0 : std::numeric_limits<float>::quiet_NaN();
      std::fill_n(gradient, classes, loss);
      return;
    }
    loss = std::log(softmax.exponential_sum) - (on_target * (target_logit - softmax.largest));
    // Without smoothing, a class may be masked by a logit of minus infinity.
    if (on_each > 0) loss -= on_each * softmax.shifted_sum;
    if (!op.gradient.output) return;
    const float at_target = (gradient[target] / softmax.exponential_sum) - on_each - on_target;
    loops::widen({gradient, {}}, 0, classes, gradient, scale / softmax.exponential_sum,
                 -on_each * scale);
    gradient[target] = at_target * scale;
  };
  for_rows(workers_, scratch_, op.logits, op.gradient.output, each_row);
}

void Kernels::run(const ops::MeanSquaredError& op) {
  const std::int64_t width = op.outputs.shape[1];
  const float scale = 2 * full_scale(op.gradient) / static_cast<float>(width);
  const auto each_row = [&](std::int64_t row, const float* outputs, float* gradient) {
    const float* targets = op.targets.as<float>() + (row * width);
    op.losses.as<float>()[row] =
        loops::squared_error(outputs, targets, width, scale, gradient) / static_cast<float>(width);
  };
  for_rows(workers_, scratch_, op.outputs, op.gradient.output, each_row);
}

void Kernels::run(const ops::AccumulateMetrics& op) {
  (op.totals.type == DType::f32 ? accumulate_metrics<float> : accumulate_metrics<double>)(op);
}

void Kernels::run(const ops::CountTopHits& op) {
  const std::int64_t classes = op.logits.shape[1];
  const float* logits = widened(op.logits, Slot::left);
  for (const std::int32_t target : op.targets.span<std::int32_t>()) {
    if (target >= 0 && target < classes && !std::isnan(logits[target])) {
      std::int64_t ahead = 0;
      for (std::int64_t i = 0; i < classes; ++i) {
        ahead += i > target ? logits[i] >= logits[target] : logits[i] > logits[target];
      }
      if (ahead < op.k) ++*op.hits.as<double>();
    }
    logits += classes;
  }
}

}  // namespace millrace::cpu
