#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/backend.hpp>
#include <millrace/devices/cpu/loops.hpp>
#include <millrace/models/detail/metric_sums.hpp>

namespace millrace::detail {
namespace {

template <class Call>
auto in_metric(const Metric& metric, const Call& call) {
  try {
    return call();
  } catch (const std::exception& error) {
    throw Error("the metric '" + metric.name + "' failed: " + error.what());
  }
}

/// As `label_scores_from` takes them.
std::int64_t count_of_label_sums(Task task, const OutputLayout& outputs) {
  return task == Task::labels ? (3 * outputs.columns()) + 1 : 0;
}

void count_labels(const ScoredRow& row, std::span<double> sums) {
  const std::size_t labels = row.outputs.size();
  bool is_right = true;
  for (std::size_t i = 0; i < labels; ++i) {
    if (!(row.targets[i] >= 0 && row.targets[i] <= 1)) {
      throw InputError(
          fmt::format("a label's target is {}, but must be from 0 to 1", row.targets[i]));
    }
    const bool is_predicted = row.outputs[i] > 0;
    const bool is_present = row.targets[i] > 0.5F;
    sums[i] += is_predicted && is_present ? 1 : 0;
    sums[labels + i] += is_predicted ? 1 : 0;
    sums[(2 * labels) + i] += is_present ? 1 : 0;
    is_right = is_right && is_predicted == is_present;
  }
  sums[3 * labels] += is_right ? 1 : 0;
}

/// Points each of `sample`'s views at its row of `batch`.
template <class T>
void point_at(NamedTensors& sample, const Named<T>& batch, std::int64_t row) {
  for (std::size_t i = 0; i < sample.size(); ++i) sample.at(i).data = batch.at(i).rows(row, 1).data;
}

}  // namespace

std::int64_t count_of_sums(const Training& training, Task task, const OutputLayout& outputs) {
  std::int64_t count = count_of_label_sums(task, outputs);
  for (const Metric& metric : training.metrics) count += metric.sums;
  return count;
}

Scores scores_with_metrics(std::span<const double> totals, const Training& training, Task task,
                           const OutputLayout& outputs) {
  std::span<const double> sums =
      totals.last(count_of_sums(training, task, outputs) - count_of_label_sums(task, outputs));
  totals = totals.first(totals.size() - sums.size());
  const bool is_per_pixel = outputs.rows_per_sample() > 1;
  Scores scores = training.model.vocabulary > 0 && task == Task::classes ? token_scores_from(totals)
                  : task == Task::labels ? label_scores_from(totals)
                                         : scores_from(totals, task == Task::classes, is_per_pixel);
  if (task == Task::labels) scores.is_per_pixel = is_per_pixel;
  for (const Metric& metric : training.metrics) {
    scores.metrics[metric.name] = in_metric(metric, [&] {
      if (metric.result) return metric.result(sums.first(metric.sums), scores.samples);
      return sums[0] / static_cast<double>(std::max<std::int64_t>(scores.samples, 1));
    });
    sums = sums.subspan(metric.sums);
  }
  return scores;
}

MetricSums::MetricSums(Device& device, const Training& training, OutputLayout outputs,
                       const NamedTensors& targets)
    : stream_(&device.compute_stream()),
      training_(&training),
      has_values_(device.kind() != DeviceKind::simulated),
      task_(training.loss.task_for(targets.type)),
      layout_(std::move(outputs)),
      outputs_(device.allocate({targets.shape[0], layout_.per_sample()}, DType::f32)),
      sums_(count_of_sums(training, task_, layout_)),
      pinned_sums_(device.allocate_pinned({std::ssize(sums_)}, DType::f64)) {
  const std::int64_t per_sample = targets.elements() / targets.shape[0];
  if (targets.type != DType::i32 && targets.type != DType::i64 && targets.type != DType::f64) {
    wide_targets_.resize(per_sample);
  }
  if (task_ == Task::labels && std::ssize(wide_targets_) != layout_.first().elements()) {
    throw Error(
        fmt::format("the target '{}' is {}, but labels take a u8 or f32 target for each of a "
                    "sample's {} logits",
                    targets.name(0), to_string(targets), to_string(layout_.first())));
  }
  for (HostBatch& batch : batches_) {
    batch.outputs = device.allocate_pinned(outputs_.shape, DType::f32);
    batch.targets = targets.map<Tensor>(
        [&](const TensorView& like) { return device.allocate_pinned(like.shape, like.type); });
  }
}

void MetricSums::begin() {
  for (HostBatch& batch : batches_) batch.arrival = {};
  std::ranges::fill(sums_, 0);
}

void MetricSums::add(const NamedTensors& targets) {
  if (!targets || !has_values_) return;
  HostBatch& batch = batches_.at(next_);
  batch.samples = targets.shape[0];
  stream_->copy(outputs_.rows(0, batch.samples), batch.outputs.rows(0, batch.samples));
  for (std::size_t i = 0; i < targets.size(); ++i) {
    stream_->copy(targets.at(i), batch.targets.at(i).rows(0, batch.samples));
  }
  batch.arrival = stream_->record();
  next_ = 1 - next_;
  score(batches_.at(next_));
}

void MetricSums::finish(const TensorView& to) {
  if (!has_values_) return;
  stream_->synchronize();  // also for the copy of the evaluation before, if all shares were empty
  score(batches_.at(1 - next_));
  std::ranges::copy(sums_, pinned_sums_.as<double>());
  stream_->copy(pinned_sums_, to);
}

void MetricSums::score(HostBatch& batch) {
  const EventPtr arrival = std::move(batch.arrival);
  if (!arrival) return;
  if (const auto error = backend::wait_on_host(*arrival)) std::rethrow_exception(error);
  const NamedTensors outputs = layout_.in(batch.outputs, batch.samples);
  ScoredRow row{.named_outputs = outputs.map<TensorView>(first_sample),
                .named_targets = batch.targets.map<TensorView>(first_sample)};
  for (std::int64_t sample = 0; sample < batch.samples; ++sample) {
    point_at(row.named_outputs, outputs, sample);
    point_at(row.named_targets, batch.targets, sample);
    score_sample(row);
  }
}

void MetricSums::score_sample(ScoredRow& row) {
  const TensorView& targets = row.named_targets;
  if (!wide_targets_.empty()) {
    cpu::loops::widen(targets, 0, targets.elements(), wide_targets_.data());
  }
  const std::int64_t rows = layout_.rows_per_sample();
  const std::int64_t columns = layout_.columns();
  const std::int64_t vocabulary = training_->model.vocabulary;
  const std::int64_t width = std::ssize(wide_targets_) / rows;
  for (std::int64_t i = 0; i < rows; ++i) {
    row.outputs = row.named_outputs.span<const float>().subspan(
        i * columns, vocabulary > 0 ? vocabulary : columns);
    row.targets = std::span(wide_targets_).subspan(i * width, width);
    if (task_ == Task::classes) {
      row.label = row.targets.empty()
                      ? targets.as<std::int32_t>()[i]
                      : static_cast<std::int32_t>(std::ranges::max_element(row.targets) -
                                                  row.targets.begin());
      if (row.label < 0) continue;
    }
    if (task_ == Task::labels) count_labels(row, sums_);
    std::span<double> sums = std::span(sums_).subspan(count_of_label_sums(task_, layout_));
    for (const Metric& metric : training_->metrics) {
      in_metric(metric, [&] { metric.add(row, sums.first(metric.sums)); });
      sums = sums.subspan(metric.sums);
    }
  }
}

}  // namespace millrace::detail
