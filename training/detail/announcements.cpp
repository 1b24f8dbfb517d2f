#include <set>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/devices/ranks.hpp>
#include <millrace/models/detail/parameter_groups.hpp>
#include <millrace/training/detail/announcements.hpp>
#include <millrace/training/options/settings.hpp>
#include <millrace/training/resume/run_changes.hpp>

namespace millrace::detail {
namespace {

std::string devices_in_words(const Devices& devices) {
  if (const std::shared_ptr<Ranks> ranks = devices[0]->remote().ranks) {
    std::set<std::string> hosts;
    for (int rank = 0; rank < ranks->size(); ++rank) hosts.insert(ranks->host(rank));
    return fmt::format("{} {} of {} ranks on {} host{}", count_in_all(devices),
                       devices[0]->kind() == DeviceKind::cpu ? "CPU replicas" : "GPUs",
                       ranks->size(), hosts.size(), hosts.size() == 1 ? "" : "s");
  }
  return in_prose(device_names(devices), ", ");
}

}  // namespace

std::vector<std::string> device_names(const Devices& devices) {
  std::vector<std::string> names;
  for (const auto& device : devices) names.push_back(device->name());
  return names;
}

void announce_data(const DataDescription& description) {
  for (const std::string& line : split(to_text(description), '\n')) notice(line);
}

void announce_run(const Run::State& run, const std::string& title) {
  const Devices& devices = run.devices;
  const Monitor& monitor = run.monitor;
  const std::int64_t classes = run.model.class_count();
  const TrainOptions& options = run.options;
  const RunData& data = run.data;
  if (!data.warning.empty()) notice(data.warning);
  notice(fmt::format("Training {} on {} in {}, batch {}{}: {} samples{} from {}.", title,
                     devices_in_words(devices), options.precision, options.batch_size.value_or(0),
                     count_in_all(devices) > 1 ? " in all" : "", data.parts.kept->size(),
                     classes > 0 ? fmt::format(" of {} classes", classes) : "", data.source));

  announce_data(data.description(options));
  if (monitor.metric == "val_youden" && !options.given.contains("monitor")) {
    notice(
        std::string("The classes are unequal, so the best epoch is that of the highest val_youden: "
                    "balanced accuracy, where 0 is chance.") +
        (options.balance == "none" ? " See --balance." : ""));
  }
  if ((options.schedule == "cosine" || options.schedule == "linear") &&
      options.schedule_unit == "epoch" && options.warmup >= options.epochs) {
    notice("The whole run lies in the warm-up, so its rate only rises; see --warmup.");
  }
  if (const std::optional<Ema> ema = ema_for(options)) {
    const std::int64_t steps =
        options.epochs * (((data.parts.kept->size() - 1) / ema->batch_size) + 1);
    notice(fmt::format("The average of the weights will span about the last {:.0f} of {} steps.",
                       ema->memory({.total_steps = steps, .total_epochs = options.epochs}), steps));
  }
  const bool gains =
      cpu_multiplies_bf16() && options.precision == recipe(*run.app, options.recipe).cpu_precision;
  if (devices[0]->kind() == DeviceKind::cpu && options.precision != "fp32" && !gains) {
    notice(options.precision == "tf32"
               ? "A CPU has no tf32, and computes in fp32."
               : "On a CPU, " + options.precision +
                     " gives the same rounding as on a GPU, but is seldom faster than fp32.");
  }
  if (monitor.metric.empty() && options.monitor != "none") {
    notice("With no validation there is no " + options.monitor + ", so no epoch becomes best.h5.");
  }
}

std::string leak_warning(const RunData& run, const Start& start) {
  const DatasetPtr& val = run.parts.held_out;
  if (!val || !run.trained) return "";
  if (is_mostly_trained(*run.trained, *val)) {
    return "Most validation samples are copies of training samples, so val does not show how the "
           "model does on new ones.";
  }
  if (!start.saved || start.resumes) return "";
  const About& earlier = start.saved->about;
  const std::int64_t seen = earlier.trained.count_in(*val, 1024);
  if (20 * seen <= val->size()) return "";
  return fmt::format(
      "The weights of --init were trained on {} of the validation samples, so val is too good; "
      "give --val-data{}.",
      2 * seen > val->size() ? "most" : "some",
      earlier.fingerprint == run.fingerprint ? ", or the --seed and --val-split of their run"
                                             : " with samples that they have not seen");
}

void announce_start(const Run::State& run) {
  const Start& start = run.start;
  const TrainOptions& options = run.options;
  if (!start.saved) return;
  const std::string file = start.saved->file.string();
  if (!start.resumes) {
    return notice("Starting from the weights of " + file + "." +
                  (run.import_report.empty() ? "" : "\n" + run.import_report));
  }

  const std::string changes = changed_options(run);
  notice(fmt::format("Resuming after step {}, from {}{}.", run.resumed().position.steps, file,
                     changes.empty() ? "" : ", now with " + changes));
  if (const bool had_average = !start.saved->state.average.empty();
      options.ema && had_average != (options.ema > 0)) {
    notice(had_average ? "Its average of the weights is dropped."
                       : "The average of the weights starts from this step's.");
  }
  const std::string epochs = word_of(saved_config(*start.saved), "epochs");
  if (!epochs.empty() && epochs != std::to_string(options.epochs)) {
    notice(fmt::format(
        "The run now has {} epochs instead of {}, and follows the schedule of that length.",
        options.epochs, epochs));
  }
}

void announce_optimizer(const Training& training) {
  if (!training.optimizer.takes_matrices || !training.companion) return;
  const auto takes_matrices = [](const auto& group) { return group.optimizer->takes_matrices; };
  if (std::ranges::any_of(trained_groups(training), takes_matrices)) return;
  notice(
      fmt::format("No hidden matrix is trained, so AdamW takes Muon's place, at --adamw-lr {:g}.",
                  training.companion->lr));
}

}  // namespace millrace::detail
