#include <algorithm>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/devices/mpi/link.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/options/quantities.hpp>
#include <millrace/training/options/settings.hpp>
#include <millrace/training/options/tuning.hpp>

namespace millrace::detail {
namespace {

/// Muon's rate over that of the AdamW beside it.
constexpr double muon_rate_factor = 10;

std::int64_t batch_of_recipe(const TrainOptions& recipe) {
  return recipe.batch_size.value_or(recipe.lr_batch_size.value_or(32));
}

Optimizer optimizer_for(const TrainOptions& o) {
  const double decay = *o.weight_decay;
  const double lr = *o.lr;
  if (o.optimizer == "sgd") return Sgd{lr, o.momentum, decay};
  if (o.optimizer == "adam") return Adam{lr, o.beta1, *o.beta2, *o.epsilon, decay};
  if (o.optimizer == "adamw") return AdamW{lr, o.beta1, *o.beta2, *o.epsilon, decay};
  if (o.optimizer == "muon") return Muon{lr, o.momentum, decay};
  return Rmsprop{lr, *o.beta2, *o.epsilon, decay};
}

std::optional<Optimizer> companion_for(const TrainOptions& o) {
  if (o.optimizer != "muon") return std::nullopt;
  return AdamW{o.adamw_lr.value_or(*o.lr / muon_rate_factor), o.beta1, *o.beta2, *o.epsilon,
               *o.weight_decay};
}

/// Muon's rates follow from the one that Adam would get: the recipe's, or one fitted to the data.
/// SGD's says nothing about that.
void replace_for_muon(TrainOptions& o, const TrainOptions& recipe) {
  if (o.lr && !o.given.contains("lr")) {
    const double adam = recipe.optimizer == "sgd" && o.lr == recipe.lr ? 2e-3 : *o.lr;
    o.lr = std::min(muon_rate_factor * adam, Muon{}.lr);
    o.adamw_lr = o.adamw_lr.value_or(adam);
  }
  if (!o.given.contains("momentum")) o.momentum = Muon{}.momentum;
  if (!o.given.contains("weight-decay")) o.weight_decay.reset();
}

void check_room_in_batch(const ImageOptions& images, std::int64_t batch) {
  if (images.aug_repeats.value_or(1) > std::max<std::int64_t>(batch / 2, 1)) {
    throw InputError("--aug-repeats leaves one image in a batch; lower it, or raise --batch-size");
  }
  if (batch == 1 && images.mixup.value_or(0) + images.cutmix.value_or(0) > 0) {
    throw InputError(
        "--mixup and --cutmix mix pairs of images, so --batch-size must be at least 2");
  }
}

Schedule schedule_for(const TrainOptions& o) {
  const ScheduleUnit unit = o.schedule_unit == "step" ? ScheduleUnit::step : ScheduleUnit::epoch;
  // A recipe's floor must not lift a small rate.
  const double floor = std::min(o.min_lr, o.lr.value_or(o.min_lr));
  if (o.schedule == "cosine")
    return WarmupCosine{.warmup = o.warmup.value_or(0), .min_rate = floor, .unit = unit};
  if (o.schedule == "linear") {
    return LinearDecay{.constant = o.constant_share.value_or(0),
                       .warmup = o.warmup.value_or(0),
                       .min_rate = floor,
                       .unit = unit};
  }
  if (o.schedule == "restarts") {
    return CosineRestarts{.first_period = o.restart_period, .min_rate = floor, .unit = unit};
  }
  if (o.schedule == "noam") return Noam{o.hidden.empty() ? 1 : o.hidden[0], *o.warmup};
  return ConstantRate{};
}

Mixing mixing_for(const ImageOptions& images) {
  return {images.mixup.value_or(0), images.cutmix.value_or(0)};
}

}  // namespace

std::optional<SimulatedCard> simulated_card(const TrainOptions& options) {
  if (!options.sim_card) return std::nullopt;
  return *options.sim_card == "h100" ? SimulatedCard::h100 : SimulatedCard::a100;
}

Devices open_devices_for(const TrainOptions& options, const std::shared_ptr<Ranks>& ranks) {
  Simulation simulation{.gigabits_per_second = options.sim_link_gbps.value_or(0),
                        .card = simulated_card(options)};
  if (options.sim_step_ms)
    simulation.step = std::chrono::duration<double, std::milli>(*options.sim_step_ms);
  Devices devices = open_devices(options.devices, {.threads = static_cast<int>(options.threads),
                                                   .tf32 = options.precision == "tf32",
                                                   .deterministic = options.deterministic,
                                                   .timeout = collective_timeout(options.timeout),
                                                   .simulation = simulation,
                                                   .ranks = ranks});
  if (ranks) {
    ranks->link()->set_timeouts(read_timeout(options.timeout), collective_timeout(options.timeout));
  }
  return devices;
}

std::int64_t most_bad_samples(const ImageSourceOptions& options, std::int64_t samples) {
  if (options.on_bad_sample == "fail") return 0;
  const std::int64_t usual = std::min(std::max<std::int64_t>(100, samples / 100), samples / 2);
  return options.max_bad_samples.value_or(std::max<std::int64_t>(usual, 1));
}

BadSamples bad_samples_for(const ImageSourceOptions& options, std::int64_t samples) {
  return BadSamples(most_bad_samples(options, samples));
}

std::int64_t eval_batch_size(const App& app, const Devices& devices, std::int64_t micro_batch) {
  if (app.eval_batch_size) return app.eval_batch_size(devices, micro_batch);
  return micro_batch > 0 ? micro_batch : batch_of_recipe(recipe(app));
}

TrainOptions resolved(const App& app, TrainOptions options, const Devices& devices,
                      const ModelDescription& saved) {
  const TrainOptions defaults = recipe(app, options.recipe);
  if (options.optimizer == "muon" && defaults.optimizer != "muon")
    replace_for_muon(options, defaults);
  if (app.complete) app.complete(options, devices[0]->kind(), saved);
  options.lr = options.lr.value_or(defaults.lr.value_or(0));
  if (options.precision == "auto") {
    options.precision = devices[0]->kind() != DeviceKind::cpu ? defaults.gpu_precision
                        : cpu_multiplies_bf16()               ? defaults.cpu_precision
                                                              : "fp32";
    const auto has_bf16 = [](const auto& device) { return device->supports(DType::bf16); };
    if (options.precision == "bf16" && !std::ranges::all_of(devices, has_bf16)) {
      options.precision = "fp16";
    }
  }
  for (const auto& device : devices) device->check_supports(real_type(options.precision));
  if (const auto each = std::exchange(options.batch_per_device, std::nullopt)) {
    options.batch_size = *each * count_in_all(devices);
  }
  const std::int64_t recipe_batch = batch_of_recipe(defaults);
  const bool is_for_each = !defaults.batch_size && devices[0]->kind() != DeviceKind::cpu;
  const std::int64_t batch =
      options.batch_size.value_or(recipe_batch * (is_for_each ? count_in_all(devices) : 1));
  options.batch_size = batch;
  if (options.largest_share > 0 && !options.given.contains("accumulate")) {
    options.accumulate = ((batch - 1) / (options.largest_share * count_in_all(devices))) + 1;
  }
  if (std::exchange(options.scale_lr, false)) {
    const double factor = static_cast<double>(batch) /
                          static_cast<double>(options.lr_batch_size.value_or(recipe_batch));
    *options.lr *= factor;
    if (options.adamw_lr) *options.adamw_lr *= factor;
  }
  if (!options.eval_batch_size)
    options.eval_batch_size = eval_batch_size(app, devices, ((batch - 1) / options.accumulate) + 1);

  const bool is_rmsprop = options.optimizer == "rmsprop";
  options.weight_decay = options.weight_decay.value_or(options.optimizer == "adamw" ? 0.01 : 0);
  if (options.optimizer != "sgd") {
    options.beta2 = options.beta2.value_or(is_rmsprop ? 0.9 : 0.999);
    options.epsilon = options.epsilon.value_or(is_rmsprop ? 1e-7 : 1e-8);
  }
  if (options.schedule == "noam" && options.warmup.value_or(0) == 0) {
    options.warmup = Noam{}.warmup;
  }
  check_room_in_batch(options.images, batch);
  check_data_on_device(options);
  return options;
}

CheckpointOptions checkpoints_for(const TrainOptions& options) {
  CheckpointOptions checkpoints{.keep = static_cast<int>(options.keep)};
  if (options.save_every == "auto") checkpoints.budget = {.copies_best = has_extensions(options)};
  return checkpoints;
}

DType real_type(const std::string& precision) {
  if (precision == "bf16") return DType::bf16;
  return precision == "fp16" ? DType::f16 : DType::f32;
}

std::optional<Ema> ema_for(const TrainOptions& options) {
  if (options.ema.value_or(0) == 0) return std::nullopt;
  const bool warms_up = options.schedule != "constant" && options.schedule != "restarts";
  const bool by_step = options.schedule_unit == "step" || options.schedule == "noam";
  return Ema{*options.ema, options.batch_size.value_or(1),
             warms_up ? options.warmup.value_or(0) : 0,
             by_step ? ScheduleUnit::step : ScheduleUnit::epoch};
}

Training training_for(const TrainOptions& options) {
  const std::optional<Ema> ema = ema_for(options);
  return {.optimizer = optimizer_for(options),
          .companion = companion_for(options),
          .schedule = schedule_for(options),
          .frozen = options.freeze,
          .clip_norm = options.clip_norm,
          .real = real_type(options.precision),
          .shares_statistics = options.sync_bn,
          .reduce_type = real_type(options.reduce_precision),
          .replays = !options.no_cuda_graphs,
          .seed = options.seed,
          .mixing = mixing_for(options.images),
          .average = ema ? *ema : Averaging()};
}

SamplerOptions sampling_for(const TrainOptions& options, const Devices& devices) {
  SamplerOptions sampling{.batch_size = options.batch_size.value_or(1),
                          .epochs = options.epochs,
                          .seed = options.seed,
                          .replicas = std::max(static_cast<int>(devices.size()), 1),
                          .remote = devices.empty() ? RemoteDevices{} : devices[0]->remote(),
                          .accumulate = static_cast<int>(options.accumulate),
                          .evaluation_batch_size = options.eval_batch_size.value_or(0),
                          .max_steps = options.max_steps,
                          .is_interrupted = options.is_interrupted,
                          .keeps_pairs = static_cast<bool>(mixing_for(options.images)),
                          .repeats = static_cast<int>(options.images.aug_repeats.value_or(1))};
  read_save_every(options.save_every, sampling);
  call_extensions(options, &Extension::sampling, sampling);
  return sampling;
}

}  // namespace millrace::detail
