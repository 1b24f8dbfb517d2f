#include <algorithm>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/backend.hpp>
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

}  // namespace

std::int64_t count_of_sums(const std::vector<Metric>& metrics) {
  std::int64_t count = 0;
  for (const Metric& metric : metrics) count += metric.sums;
  return count;
}

Scores scores_with_metrics(std::span<const double> totals, const Training& training,
                           bool has_classes) {
  std::span<const double> sums = totals.last(count_of_sums(training.metrics));
  totals = totals.first(totals.size() - sums.size());
  Scores scores =
      training.model.vocabulary > 0 ? token_scores_from(totals) : scores_from(totals, has_classes);
  for (const Metric& metric : training.metrics) {
    scores.metrics[metric.name] = in_metric(metric, [&] {
      if (metric.result) return metric.result(sums.first(metric.sums), scores.samples);
      return sums[0] / static_cast<double>(std::max<std::int64_t>(scores.samples, 1));
    });
    sums = sums.subspan(metric.sums);
  }
  return scores;
}

MetricSums::MetricSums(Device& device, const Training& training, const Shape& outputs,
                       const TensorView& targets)
    : stream_(&device.compute_stream()),
      training_(&training),
      has_values_(device.kind() != DeviceKind::simulated),
      outputs_(device.allocate(outputs, DType::f32)),
      rows_per_sample_(outputs[0] / targets.shape[0]),
      sums_(count_of_sums(training.metrics)),
      pinned_sums_(device.allocate_pinned({std::ssize(sums_)}, DType::f64)) {
  for (HostBatch& batch : batches_) {
    batch.outputs = device.allocate_pinned(outputs, DType::f32);
    batch.targets = device.allocate_pinned(targets.shape, targets.type);
  }
}

void MetricSums::begin() {
  for (HostBatch& batch : batches_) batch.arrival = {};
  std::ranges::fill(sums_, 0);
}

void MetricSums::add(const TensorView& targets) {
  if (!targets || !has_values_) return;
  HostBatch& batch = batches_.at(next_);
  batch.samples = targets.shape[0];
  const std::int64_t rows = batch.samples * rows_per_sample_;
  stream_->copy(outputs_.rows(0, rows), batch.outputs.rows(0, rows));
  stream_->copy(targets, batch.targets.rows(0, batch.samples));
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
  const std::int64_t rows = batch.samples * rows_per_sample_;
  const std::int64_t columns = outputs_.shape[1];
  const std::int64_t vocabulary = training_->model.vocabulary;
  const TensorView targets = batch.targets.rows(0, batch.samples);
  const bool has_classes = targets.type == DType::i32;
  const std::int64_t width = targets.elements() / rows;

  for (std::int64_t i = 0; i < rows; ++i) {
    ScoredRow row{batch.outputs.span<const float>().subspan(i * columns,
                                                            vocabulary > 0 ? vocabulary : columns)};
    if (has_classes) {
      row.label = targets.as<std::int32_t>()[i];
      if (row.label < 0) continue;
    } else {
      row.targets = targets.span<const float>().subspan(i * width, width);
    }
    std::span<double> sums = sums_;
    for (const Metric& metric : training_->metrics) {
      in_metric(metric, [&] { metric.add(row, sums.first(metric.sums)); });
      sums = sums.subspan(metric.sums);
    }
  }
}

}  // namespace millrace::detail
