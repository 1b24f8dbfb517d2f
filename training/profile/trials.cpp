#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <filesystem>
#include <set>

#include <fmt/format.h>
#include <unistd.h>

#include <millrace/base/notice.hpp>
#include <millrace/datasets/store/object.hpp>
#include <millrace/devices/ranks.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/images/image_cures.hpp>
#include <millrace/training/images/image_source.hpp>
#include <millrace/training/images/pack.hpp>
#include <millrace/training/options/checks.hpp>
#include <millrace/training/profile/measure.hpp>
#include <millrace/training/profile/trials.hpp>
#include <millrace/training/report/run_report.hpp>
#include <millrace/training/verdict/advice.hpp>
#include <millrace/training/verdict/cure_text.hpp>
#include <millrace/training/verdict/offers.hpp>

namespace millrace::detail {
namespace {

using TrialClock = std::chrono::steady_clock;
using TrialSeconds = std::chrono::duration<double>;

constexpr TrialSeconds time_for_trials{55};
constexpr double seconds_of_a_trial = 3;
/// A smaller gain may be noise, and is not worth one more option.
constexpr double least_gain = 0.04;

/// A few samples that stand for a large set.
class RepeatedSamples final : public Dataset {
 public:
  RepeatedSamples(DatasetPtr few, std::int64_t size) : few_(std::move(few)), size_(size) {}
  std::int64_t size() const override { return size_; }
  Record get(std::int64_t index) const override { return few_->get(index % few_->size()); }
  std::int32_t label(std::int64_t index) const override {
    return few_->label(index % few_->size());
  }

 private:
  DatasetPtr few_;
  std::int64_t size_;
};

DatasetPtr at_most(std::int64_t count, const DatasetPtr& samples) {
  return samples->size() <= count ? samples : hold_out(samples, count, 0).held_out;
}

/// What a cure sets: its first flag, with the stage if the value names one.
std::string setting_of(const Cure& cure) {
  const Words& words = cure.arguments;
  const std::size_t mark = words.size() > 1 ? words[1].rfind('=') : std::string::npos;
  const bool names_stage =
      mark != std::string::npos && (words[0] == "--concurrency" || words[0] == "--delay");
  return names_stage ? words[0] + " " + words[1].substr(0, mark) : words[0];
}

/// A run of some cures.
struct Attempt {
  Summary::Trial trial;
  /// What they set. Nothing is set twice, or the batch would double without end.
  std::set<std::string> settings;
  /// What its own verdict advises next.
  std::vector<Cure> cures;
};

class Trials {
 public:
  Trials(const App& app, TrainOptions options, ProfileOptions profiling, std::string scratch)
      : app_(&app),
        options_(std::move(options)),
        profiling_(std::move(profiling)),
        scratch_(std::move(scratch)) {}

  Measurement run() {
    Measurement first =
        measure(*app_, options_, profiling_,
                {scratch_, [this](Run::State& run) { shrink_cache(run); }, least_gain});
    Summary& summary = first.summary;
    rate_ = summary.report.rate;
    const double measured = profiling_.seconds;
    profiling_.seconds = std::min(measured, seconds_of_a_trial);
    longest_ = TrialClock::now() - began_ -
               TrialSeconds(options_.max_steps ? 0 : measured - profiling_.seconds);
    attempts_.push_back({{.rate = rate_}, {}, summary.report.verdict.cures});

    for (Cure& cure : summary.report.verdict.cures) {
      if (const Attempt* attempt = add(attempts_.front(), cure))
        cure.measured_rate = attempt->trial.rate;
    }
    sort_best_first(summary.report.verdict.cures);
    combine(true);
    combine(false);
    for (const Attempt& attempt : attempts_) summary.trials.push_back(attempt.trial);
    for (Summary::Trial& trial : summary.trials) trial.command = command_of(trial);
    summary.best = place_of_best(true);
    summary.best_with_same_results = place_of_best(false);
    if (left_out_ > 0)
      summary.report.verdict.remarks.push_back(fmt::format(
          "A minute was too short for {} more trial{}.", left_out_, left_out_ == 1 ? "" : "s"));
    return first;
  }

 private:
  /// Of two that are about as fast, the one that keeps the results, or has fewer cures.
  std::size_t place_of_best(bool may_change_results) const {
    const auto merit = [&](const Attempt& one) {
      if (one.trial.changes_results && !may_change_results) return 0.0;
      return one.trial.rate /
             std::pow(1 + least_gain, one.settings.size() + (one.trial.changes_results ? 1 : 0));
    };
    return std::ranges::max_element(attempts_, {}, merit) - attempts_.begin();
  }

  /// Adds to the best so far what its own verdict advises, for as long as that gains.
  void combine(bool may_change_results) {
    for (bool has_added = true; has_added;) {
      const Attempt& best = attempts_[place_of_best(may_change_results)];
      has_added = std::ranges::any_of(best.cures, [&](const Cure& cure) {
        return (may_change_results || !cure.changes_results) && add(best, cure) != nullptr;
      });
    }
  }

  /// Null if it cannot be run, has been, or there is no time for it.
  const Attempt* add(const Attempt& base, const Cure& cure) {
    if (cure.arguments.empty() || base.settings.contains(setting_of(cure))) return nullptr;
    Attempt attempt{base.trial, base.settings};
    Summary::Trial& trial = attempt.trial;
    attempt.settings.insert(setting_of(cure));
    trial.arguments.insert(trial.arguments.end(), cure.arguments.begin(), cure.arguments.end());
    trial.changes_results = trial.changes_results || cure.changes_results;
    if (!cure.preparation.empty()) trial.preparation = cure.preparation;
    if (!seen_.emplace(trial.arguments.begin(), trial.arguments.end()).second) return nullptr;
    const auto start = TrialClock::now();
    if (start - began_ + longest_ + TrialSeconds(trial.preparation.empty() || pack_ ? 0 : 6) >
        time_for_trials) {
      ++left_out_;
      return nullptr;
    }
    notice("Trying " + shell_words(trial.arguments) + ".");
    try {
      const GraphReport report = run_with(trial).report;
      trial.rate = report.rate;
      attempt.cures = report.verdict.cures;
    } catch (const Error& error) {
      notice(fmt::format("That failed: {}", error.what()));
      return nullptr;
    }
    longest_ = std::max<TrialSeconds>(longest_, TrialClock::now() - start);
    return &attempts_.emplace_back(std::move(attempt));
  }

  Summary run_with(const Summary::Trial& trial) {
    TrainOptions options = options_;
    ProfileOptions profiling = profiling_;
    append_arguments(*app_, trial.arguments, options, profiling);
    const bool packs = !trial.preparation.empty();
    if (packs) options.data = options_.data;
    const auto adjust = [&](Run::State& run) {
      if (packs) use_pack(run);
      shrink_cache(run);
    };
    return measure(*app_, options, profiling, {scratch_, adjust, least_gain, true}).summary;
  }

  /// As many as take about two seconds to decode, in whole batches.
  std::int64_t few_samples(const Run::State& run) const {
    const std::int64_t batch = run.options.batch_size.value_or(1);
    const auto wanted = static_cast<std::int64_t>(2 * rate_);
    return ((std::clamp<std::int64_t>(wanted, 256, 20'000) / batch) + 1) * batch;
  }

  void use_pack(Run::State& run) {
    RunData& data = run.data;
    if (!pack_) {
      const auto count = std::clamp<std::int64_t>(static_cast<std::int64_t>(rate_), 32, 4000);
      pack_ = packed(at_most(count, data.parts.kept), run.model.class_count(),
                     pack_side_for(run.options.images), scratch_ + "/images.h5");
    }
    data.listing.reset();
    data.train = std::make_shared<RepeatedSamples>(pack_, data.train->size());
    run.datasets[0] = data.parts.kept =
        std::make_shared<RepeatedSamples>(pack_, data.parts.kept->size());
  }

  /// Filling the cache of a large set would take too long, so both shrink alike.
  void shrink_cache(Run::State& run) const {
    const auto bytes = static_cast<double>(cache_bytes(run.options.images));
    const DatasetPtr all = run.data.parts.kept;
    if (bytes == 0 || all->size() <= 2 * few_samples(run)) return;
    run.datasets[0] = run.data.parts.kept = at_most(few_samples(run), all);
    const double share = static_cast<double>(few_samples(run)) / static_cast<double>(all->size());
    run.options.images.cache = fmt::format("{:.0f}B", std::ceil(bytes * share));
  }

  std::string command_of(const Summary::Trial& trial) const {
    Words words = profiling_.command;
    for (std::string& word : words) {
      const std::size_t value = word.starts_with("--") ? word.find('=') + 1 : 0;
      word = word.substr(0, value) + data_without_credentials(word.substr(value));
    }
    words.insert(words.end(), trial.arguments.begin(), trial.arguments.end());
    return (trial.preparation.empty() ? "" : preparing_command(trial.preparation) + " && ") +
           shell_words(words);
  }

  const App* app_;
  TrainOptions options_;
  ProfileOptions profiling_;
  std::string scratch_;
  TrialClock::time_point began_ = TrialClock::now();
  TrialSeconds longest_{};
  double rate_ = 0;
  DatasetPtr pack_;
  std::deque<Attempt> attempts_;
  std::set<std::multiset<std::string>> seen_;
  int left_out_ = 0;
};

}  // namespace

Summary profile_with_trials(const App& app, const TrainOptions& options,
                            const ProfileOptions& profiling) {
  if (launched_ranks()->size() > 1) {
    throw InputError(
        "--try works within one process; run it without the launcher, on one machine's devices");
  }
  checked_for_training(app, options);
  const std::filesystem::path folder = profile_folder(app.name, options.out);
  Measurement result;
  try {
    std::error_code refusal;
    create_directories(folder, refusal);
    if (refusal || access(folder.c_str(), W_OK) != 0)
      throw InputError("--try cannot write to " + folder.string() +
                       "; name another folder with --out");
    std::string scratch;
    const std::shared_ptr<void> kept = temporary_folder(folder, scratch);
    result = Trials(app, options, profiling, scratch).run();
  } catch (const std::exception&) {
    if (options.out.empty()) rmdir(folder.c_str());
    throw;
  }
  result.summary.folder = folder;
  write_profile(result.summary, result.options, app);
  return std::move(result.summary);
}

}  // namespace millrace::detail
