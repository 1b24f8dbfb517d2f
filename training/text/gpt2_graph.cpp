// The graph of the `gpt2` app.

#include <algorithm>

#include <millrace/stages/read.hpp>
#include <millrace/stages/tokens.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/tuning.hpp>
#include <millrace/training/text/gpt2_description.hpp>

namespace millrace::detail {
namespace {

/// A cosine after 100 steps of warm-up, or after a tenth of a short run.
Schedule cosine_with_fitted_warmup(double min_rate) {
  return [min_rate](double rate, const Progress& progress) {
    return WarmupCosine{.warmup = std::min<std::int64_t>(100, progress.total_steps / 10),
                        .min_rate = min_rate,
                        .unit = ScheduleUnit::step}(rate, progress);
  };
}

}  // namespace

Flow<Step> wire_gpt2(Graph& graph, Job job) {
  const TrainOptions& options = job.options;
  auto model = Gpt2Description::from_json(job.model);
  model.network.recompute = options.language.recompute;
  job.training.model = gpt2(model.network);
  job.training.loss = CrossEntropy{static_cast<float>(options.label_smoothing)};
  job.training.groups = {{.patterns = {"*.bias", "*.ln_*"}, .weight_decay = 0.0}};
  if (options.schedule == "noam") {
    job.training.schedule = Noam{model.network.width, options.warmup.value_or(0)};
  } else if (options.schedule == "cosine" && options.schedule_unit == "step" && !options.warmup) {
    job.training.schedule = cosine_with_fitted_warmup(options.min_lr);
  }

  const BatchShape shape =
      with_prefetch(token_batches(model.context, job.sampler.share_sizes()), job.options);
  const auto batches = graph.source("sample", SampleSource(job.sampler, 32, job.run_ahead))
                           .then("read", Reader{job.datasets})
                           .then("decode", DecodeTokens{})
                           .then("batch", Batcher<TokenSample>(job.devices, shape));
  return on_devices(graph, batches, shape, std::move(job));
}

}  // namespace millrace::detail
