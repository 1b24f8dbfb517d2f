#include <algorithm>
#include <filesystem>
#include <limits>
#include <optional>

#include <fmt/format.h>

#include <millrace/base/size_text.hpp>
#include <millrace/datasets/folders/manifest.hpp>
#include <millrace/devices/ranks.hpp>
#include <millrace/pipeline/detail/reporting.hpp>
#include <millrace/training/cli/arguments.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/options/checks.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/options/settings.hpp>
#include <millrace/training/options/tuning.hpp>
#include <millrace/training/verdict.hpp>
#include <millrace/training/verdict/advice.hpp>
#include <millrace/training/verdict/offers.hpp>
#include <millrace/training/verdict/suggestions.hpp>

namespace millrace::detail {
namespace {

/// Collects the offers that are options, and keeps those that the app would follow.
class Adviser {
 public:
  Adviser(const Run::State& run, const GraphReport& report)
      : run_(&run), report_(&report), model_(report), loads_(report) {}

  Offers offers() {
    const int cores = run_->group.share_of_host({}).threads;
    for (const Offer& offer : thread_offers(*report_, cores > 0 ? cores : usable_cores()))
      add(offer);
    for (const Offer& offer : general_offers(*report_)) add(offer);
    for (const StageReport& stage : report_->stages) add_for(stage);
    if (!report_->devices.empty()) {
      add_deeper_queues();
      add_data_on_device();
      add_for_devices();

      add_larger_batch();
    }
    return offers_;
  }

 private:
  const TrainOptions& options() const { return run_->options; }
  bool is_on_cpu() const { return report_->devices[0].is_host; }

  /// Returns whether the app takes it.
  bool add(Offer offer) {
    Cure& cure = offer.cure;
    if (!cure.arguments.empty()) {
      const std::optional<Effect> effect = effect_of(cure.arguments);
      if (!effect) return false;
      cure.changes_results = cure.changes_results || effect == Effect::results;
      repeat_concurrency(cure.arguments);
      if (!can_follow(cure)) return false;
    }
    offers_.push_back(std::move(offer));
    return true;
  }

  /// A list on the command line replaces that of a config file, or of the run that is resumed.
  void repeat_concurrency(Words& arguments) const {
    if (std::ranges::count(arguments, "--concurrency") == 0) return;
    for (const auto& [stage, concurrency] : run_->running.concurrency) {
      const auto sets = [&](const std::string& word) { return word.starts_with(stage + "="); };
      if (std::ranges::any_of(arguments, sets)) continue;
      arguments.insert(arguments.end(),
                       {"--concurrency", fmt::format("{}={}", stage, concurrency)});
    }
  }

  /// Empty if the app refuses the arguments, or if they change nothing.
  std::optional<Effect> effect_of(const Words& arguments) const try {
    const App& app = *run_->app;
    TrainOptions before = run_->asked;
    TrainOptions after = before;
    ProfileOptions profiling;
    append_arguments(app, arguments, after, profiling);
    const auto settle = [&](TrainOptions& one) {
      // An extension's `sampling` hook may keep what it sees, so it is not shown other options.
      TrainOptions alone = one;
      alone.plugins.clear();
      alone.extensions.clear();
      one.given = checked_for_training(app, std::move(alone)).given;
      check_values(options_of(app, one));
      one = resolved(app, std::move(one), run_->devices, run_->saved_model());
    };
    settle(before);
    settle(after);
    run_options_for(after);
    if (app.data.placeholder) app.data.placeholder(after);
    const Options earlier = options_of(app, before);
    const Options later = options_of(app, after);
    std::optional<Effect> effect;
    if (!profiling.delays.empty()) effect = Effect::none;
    for (std::size_t i = 0; i < later.size() && effect != Effect::results; ++i) {
      if (i >= earlier.size() || words_of(earlier[i]) != words_of(later[i]))
        effect = later[i].traits.effect;
    }
    return effect;
  } catch (const InputError&) {
    return std::nullopt;
  }

  /// The same command resumes the run in --out, so a cure that needs a new run names a new folder.
  bool can_follow(Cure& cure) const {
    if (run_->folder.path().empty()) return true;

    if (cure.changes_results && !run_->asked.resume.empty()) return false;
    if (run_->asked.out.empty() || (!run_->has_ended && !cure.changes_results)) return true;
    // A command that leans on the run's stored options would lose them in another folder.
    if (run_->start.resumes) return !cure.changes_results;
    const std::filesystem::path folder = std::filesystem::path(run_->asked.out).lexically_normal();
    cure.arguments.insert(
        cure.arguments.end(),
        {"--out", unused_path(folder.has_filename() ? folder : folder.parent_path(), "")});
    return true;
  }

  void add_for(const StageReport& stage) {
    const std::string family(family_of(stage.name));
    if (stage.delay > 0) {
      const std::string& name = run_->running.delays.contains(stage.name) ? stage.name : family;
      add({{"Take the delay off " + name, {"--delay", name + "=0"}}, {.undelayed = family}});
    }
    if (stage.role == StageRole::saves) {
      Offer offer{{"Save less often", {"--save-every", "auto"}}, {.removed = family}};
      // With the recipe's value, a profile would neither save, log nor evaluate.
      if (run_->purpose == Purpose::profile) offer.cure.arguments.emplace_back("--whole-run");
      add(std::move(offer));
    }
    if (!stage.find_cures || *run_->is_cut_short) return;
    const double all = std::numeric_limits<double>::infinity();
    if (!is_notable(*report_, model_.rate_after(offer_of(stage, {.input_speed_up = all}).change)))
      return;
    for (const Cure& cure : stage.find_cures()) add(offer_of(stage, cure));
  }

  void add_deeper_queues() {
    if (!model_.has_pauses()) return;
    const Change deeper{.covers_pauses = true};
    if (run_->alternatives.fits_depth) {
      add({{"Keep more batches on their way", {"--prefetch", std::to_string(Alternatives::depth)}},
           deeper});
    }
    if (const std::int64_t usual = usual_memory_budget(*run_);
        run_->running.memory_budget > 0 && 2 * run_->running.memory_budget < usual) {
      add({{"Give the queues more memory", {"--memory-budget", as_size(usual)}}, deeper});
    }
    add({{"Let the input tune its queues", {"--no-tune=false"}}, deeper});
  }

  void add_data_on_device() {
    const BatchShape& shape = run_->batch_shape;
    const std::vector<TensorShape> inputs = shape.all_inputs();
    if (inputs.size() > 1 || shape.targets.size() > 1) return;
    const auto bytes = run_->data.samples() * inputs[0].shape.elements() *
                       static_cast<std::int64_t>(size_of(inputs[0].type));
    // It decodes every sample before the first step, which only pays for small raw ones.
    if (bytes > 1 << 29 || (run_->data.listing && run_->data.listing->files)) return;
    Change change{.copy = is_on_cpu() ? 1.0 : 0.0};
    for (const StageReport& stage : report_->stages) {
      if (loads_.place(stage) != Loads::Place::input || stage.is_async || stage.inputs.empty())
        continue;
      // An option that names a stage would be refused once that is gone.
      if (run_->running.delays.contains(stage.name) ||
          run_->running.concurrency.contains(stage.name))
        return;
      // The last of them stays, and passes indices on.
      const bool is_last = stage.name == "batch";
      change.speed_ups[stage.name] = is_last ? 3 : std::numeric_limits<double>::infinity();
    }
    const std::string text = "Keep the data on the devices";
    if (add({{text, {"--data-on-device"}}, change})) return;
    add({{text + ", with crops and flips only", {"--data-on-device", "--augment", "none"}},
         change});
  }

  void add_for_devices() {
    for (const StageReport& stage : report_->stages) {
      if (stage.role != StageRole::computes || is_on_cpu()) continue;
      // A replayed graph is one launch for each bucket, in place of one for each kernel.
      add({{"Replay CUDA graphs", {"--no-cuda-graphs=false"}},
           {.speed_ups = {{std::string(family_of(stage.name)), 5}}}});
      break;
    }
    if (const std::optional<double> pass = run_->alternatives.lower_precision) {
      add({{"Compute in 16 bits", {"--precision", run_->alternatives.precision}}, {.pass = *pass}});
    }
    if (!is_on_cpu() || run_->group.ranks()) {
      add({{"Halve the gradients that the devices exchange", {"--reduce-precision", "bf16"}},
           {.transfer = 0.5}});
    }
  }

  void add_larger_batch() {
    const std::int64_t batch = 2 * options().batch_size.value_or(0);
    if (batch > run_->data.parts.kept->size()) return;
    Offer offer{{"Double the batch", {"--batch-size", std::to_string(batch)}}, {.batch = 2}};
    Words& arguments = offer.cure.arguments;
    if (const auto each = run_->asked.batch_per_device)
      arguments = {"--batch-per-device", std::to_string(2 * *each)};
    // That time was given for the present batch.
    if (const auto step = options().sim_step_ms)
      arguments.insert(arguments.end(), {"--sim-step-ms", fmt::format("{}", 2 * *step)});
    if (const std::optional<double> pass = run_->alternatives.double_batch) {
      if (!is_on_cpu() && !options().sim_step_ms) offer.change.pass = *pass;
    } else {
      // Twice as many micro-batches take no more memory, and still halve the all-reduces.
      arguments.insert(arguments.end(), {"--accumulate", std::to_string(2 * options().accumulate)});
      offer.change = {.transfer = 0.5};
    }
    add(std::move(offer));
  }

  const Run::State* run_;
  const GraphReport* report_;
  CostModel model_;
  Loads loads_;
  Offers offers_;
};

/// The run's other ranks on this host are no strangers: each has its share of the cores.
void keep_to_own_cores(const Ranks& ranks, GraphReport& report) {
  CoreReport& cores = report.cores;
  if (ranks.size_on_host() == 1 || cores.usable <= ranks.cores()) return;
  std::vector<std::string>& remarks = report.verdict.remarks;
  remarks.erase(remarks.begin(),
                remarks.begin() + std::min(std::ssize(remarks), std::ssize(judge(report).remarks)));
  cores.usable = ranks.cores();
  cores.available = std::min(cores.available, cores.usable);
  add_verdict(report);
}

}  // namespace

Offers offers_for(const Run::State& run, const GraphReport& report) {
  return Adviser(run, report).offers();
}

void advise(const Run::State& run, GraphReport& report, double gain) try {
  if (report.rate <= 0 || !run.devices[0]->gpu_problem().empty()) return;
  if (const auto ranks = run.group.ranks()) keep_to_own_cores(*ranks, report);
  report.verdict.cures = ranked(report, offers_for(run, report), gain);
} catch (const std::exception& error) {
  // Advice must not cost a run its result.
  report.verdict.remarks.push_back(fmt::format("Not all cures could be found: {}.", error.what()));
}

void append_arguments(const App& app, const Words& arguments, TrainOptions& options,
                      ProfileOptions& profiling) {
  const Options known = joined({options_of(app, options), profile_options(profiling)});
  for (auto [key, words] : cli::read_arguments(known, arguments)) {
    const Option& option = *find_option(known, key);
    if (takes_list(option)) {
      const Words earlier =
          options.given.contains(key) || key == "delay" ? words_of(option) : Words{};
      words.insert(words.begin(), earlier.begin(), earlier.end());
    }
    assign(option, words);
    options.given.insert(key);
  }
  if (options.batch_per_device && std::ranges::count(arguments, "--batch-size") > 0) {
    throw InputError("give --batch-size or --batch-per-device, not both");
  }
}

}  // namespace millrace::detail
