#include <millrace/base/error.hpp>
#include <millrace/training/detail/process_group.hpp>
#include <millrace/training/options/checks.hpp>
#include <millrace/training/profile.hpp>
#include <millrace/training/profile/measure.hpp>
#include <millrace/training/profile/scaling.hpp>
#include <millrace/training/profile/trials.hpp>
#include <millrace/training/report/run_report.hpp>

namespace millrace {
namespace {

void check_profiling(const App& app, const TrainOptions& given, const ProfileOptions& profiling) {
  const std::string& until = profiling.until;
  std::string stage = until;
  check_values({{&stage, "--until", "read|decode|batch|normalize", ""}});
  if (!(profiling.seconds > 0)) throw InputError("--seconds must be above 0");
  if (profiling.whole_run && !until.empty())
    throw InputError("give --whole-run or --until, not both");
  if (given.data_on_device && !until.empty() && !recipe(app, given.recipe).data_on_device)
    throw InputError("give --data-on-device or --until, not both");
  if (profiling.scaling && profiling.tries) throw InputError("give --scaling or --try, not both");
  if (profiling.scaling && !until.empty()) throw InputError("give --scaling or --until, not both");
}

}  // namespace

Summary profile(const App& app, const TrainOptions& options, const ProfileOptions& profiling) {
  check_profiling(app, options, profiling);
  if (profiling.tries) return detail::profile_with_trials(app, options, profiling);
  TrainOptions resolved;
  const auto once = [&](const TrainOptions& run) {
    TrainOptions timed = run;
    if (!profiling.until.empty()) timed.data_on_device = false;  // which the recipe may have set
    detail::Measurement measured = detail::measure(app, timed, profiling);
    resolved = std::move(measured.options);
    return std::move(measured.summary);
  };
  Summary summary = profiling.scaling
                        ? detail::profile_scaling(detail::checked_for_training(app, options), once)
                        : once(options);
  if (!detail::ProcessGroup::launched().leads()) return summary;
  summary.folder = detail::profile_folder(app.name, options.out);
  detail::write_profile(summary, resolved, app);
  return summary;
}

}  // namespace millrace
