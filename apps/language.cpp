#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include <fmt/format.h>

#include <millrace/apps/language.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/stages/read.hpp>
#include <millrace/stages/tokens.hpp>

namespace millrace {
namespace {

/// Empty unless it needs the model's width, or the run's length.
Schedule language_schedule(const TrainOptions& options, std::int64_t width) {
  if (options.schedule == "noam") return Noam{width, options.warmup.value_or(0)};
  if (options.schedule != "cosine" || options.schedule_unit != "step" || options.warmup) return {};
  // 100 steps of warm-up, or a tenth of a short run.
  return [min_rate = options.min_lr](double rate, const Progress& progress) {
    return WarmupCosine{.warmup = std::min<std::int64_t>(100, progress.total_steps / 10),
                        .min_rate = min_rate,
                        .unit = ScheduleUnit::step}(rate, progress);
  };
}

double rate_for_width(std::int64_t width) {
  constexpr std::array<std::pair<int, double>, 5> rates{
      {{128, 2e-3}, {384, 1e-3}, {768, 6e-4}, {1024, 3e-4}, {1280, 2.5e-4}}};
  for (const auto& [widest, rate] : rates) {
    if (width <= widest) return rate;
  }
  return 2e-4;
}

/// On Tiny Shakespeare, `small` ends at a loss of 2.47, and `mini` at 1.70.
bool is_enough_for_small(const std::filesystem::path& data) {
  namespace fs = std::filesystem;
  constexpr std::uintmax_t enough = 100'000'000;
  std::error_code error;
  // A list of shards or an address is no file, and gets the largest size.
  if (!is_directory(data, error)) return !data.empty() && file_size(data, error) >= enough;
  std::uintmax_t bytes = 0;
  for (fs::recursive_directory_iterator file(data, error), end; file != end && bytes < enough;
       file.increment(error)) {
    if (file->is_regular_file(error)) bytes += file->file_size(error);
  }
  return bytes >= enough;
}

}  // namespace

TrainOptions language_recipe() {
  return {.val_split = 0.1,
          .epochs = 4,
          .lr_batch_size = 8,
          .lr = std::nullopt,
          .beta2 = 0.98,
          .epsilon = 1e-9,
          .schedule = "cosine",
          .schedule_unit = "step",
          .warmup = std::nullopt,
          .gpu_precision = "bf16",
          .monitor = "val_loss"};
}

std::string tiny_shakespeare() {
  const RemoteFile text{"input.txt",
                        "sha256:86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
                        1'115'394};
  const char* server =
      "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare";
  try {
    return (fetch({"tinyshakespeare", {server}, {text}}) / text.name).string();
  } catch (const DownloadError& error) {
    throw InputError(fmt::format(
        "name a text file, or a folder of them, with --data; Tiny Shakespeare is not at hand: {}",
        error.what()));
  }
}

void choose_language_size(TrainOptions& options, DeviceKind kind, const ModelDescription& saved) {
  if (!options.model.empty() || !saved.empty()) return;
  options.model = kind == DeviceKind::cpu             ? "nano"
                  : is_enough_for_small(options.data) ? "small"
                                                      : "mini";
}

void choose_language_rate(TrainOptions& options, std::int64_t width) {
  const bool is_muon = options.optimizer == "muon";
  if (!options.lr) {
    const double rate = rate_for_width(width);
    options.lr = options.schedule == "noam" ? 1 : options.init.empty() ? rate : rate / 10;
    if (is_muon) *options.lr *= 8;
  }
  // New embeddings have far to go.
  if (is_muon && options.init.empty() && !options.adamw_lr) options.adamw_lr = *options.lr / 2;
}

// One sample's logits take 200 MB in OpenAI's sizes.
std::int64_t language_eval_batch(const Devices& devices, std::int64_t micro_batch) {
  if (micro_batch > 0) return micro_batch;
  return (devices[0]->kind() == DeviceKind::cpu ? 4 : 8) * count_in_all(devices);
}

Flow<Step> wire_language(Graph& graph, const Run& run, Model model,
                         const std::vector<std::string>& spared) {
  const BatchShape shape = run.sized(token_batches(run.model().get<std::int64_t>("context")));
  const auto batches = graph.source("sample", run.sampler(32))
                           .then("read", Reader{run.datasets()})
                           .then("decode", DecodeTokens{})
                           .then("batch", Batcher<TokenSample>(run.devices(), shape));
  return run.data_parallel(
      batches, shape,
      {.model = std::move(model),
       .loss = CrossEntropy{static_cast<float>(run.options().label_smoothing)},
       .groups = {{.patterns = spared, .weight_decay = 0.0}},
       .schedule = language_schedule(run.options(), run.model().get<int>("width"))});
}

}  // namespace millrace
