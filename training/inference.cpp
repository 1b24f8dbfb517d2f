#include <array>
#include <span>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/error.hpp>
#include <millrace/stages/run_folder.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/kept_names.hpp>
#include <millrace/training/detail/mistakes.hpp>
#include <millrace/training/detail/option_checks.hpp>
#include <millrace/training/detail/probabilities.hpp>
#include <millrace/training/detail/scored_set.hpp>
#include <millrace/training/detail/scoring.hpp>
#include <millrace/training/detail/settings.hpp>
#include <millrace/training/detail/team.hpp>
#include <millrace/training/inference.hpp>

namespace millrace {
namespace {

/// A second pass, for the files that have a line or a picture for each sample.
void write_samples(const detail::SavedModel& saved, const DatasetPtr& samples,
                   const Results& results, const UseOptions& options, const Devices& devices,
                   const BadSamples& bad) {
  const std::size_t classes = results.per_class.size();
  detail::Mistakes mistakes;
  const auto pass = [&](std::ostream* table) {
    const auto named = std::make_shared<detail::KeptNames>(samples);
    std::int64_t index = 0;
    detail::run_saved_model(saved, {named}, true, options, devices, bad, [&](const Step& step) {
      for (std::size_t at = 0; at < step.outputs.size(); at += classes, ++index) {
        const Record sample = named->take(index);
        if (bad.has_skipped(0, index)) continue;
        const auto probabilities = detail::softmax(std::span(step.outputs).subspan(at, classes));
        mistakes.add(index, sample.label, probabilities);
        if (table) detail::write_probabilities_row(*table, index, sample, probabilities);
      }
    });
  };
  if (options.probabilities.empty()) {
    pass(nullptr);
  } else {
    write_file(options.probabilities, [&](std::ostream& table) {
      detail::write_probabilities_header(table, results.classes);
      pass(&table);
    });
  }
  if (!options.mistakes.empty())
    write_text_file(options.mistakes, mistakes.page(results, *samples));
}

}  // namespace

Results evaluate(const UseOptions& given) {
  UseOptions options = given;
  const detail::App& app = detail::find_app(options.app);
  detail::check_options(options);
  const std::array claims{
      options.probabilities.empty() ? nullptr
                                    : detail::check_probabilities_file(options.probabilities),
      options.mistakes.empty() ? nullptr : detail::check_mistakes_file(options.mistakes)};
  // The files' samples have one order, so one process writes them.
  const bool writes = !options.probabilities.empty() || !options.mistakes.empty();
  const detail::Team team = writes ? detail::Team() : detail::Team::launched();
  const Devices devices = detail::open_devices_for(options, team.ranks());
  std::optional<detail::SavedModel> shared;
  detail::Json as_saved;
  if (team.leads()) {
    shared = detail::load_saved_model(options.from, options.app);
    as_saved = shared->about.model;
    detail::ready_for_use(app, options, *shared);
  }
  team.share(shared);
  team.share(as_saved);
  const detail::SavedModel& saved = shared.value();
  detail::About about = saved.about;
  about.model = as_saved;
  if (options.data.empty() && about.skips_bad_samples) options.source.on_bad_sample = "skip";

  detail::ScoredSet set;
  team.load_in_turns(
      [&] { set = detail::load_scored_set(app, options, about, saved.about.model); });
  team.expect_same({{"the number of samples", std::to_string(set.samples->size())},
                    {"--split", options.split},
                    {"--batch-size", std::to_string(options.batch_size.value_or(0))},
                    {"--precision", options.precision}},
                   "give all ranks the same data and options");
  detail::announce_target(about);
  const BadSamples bad = detail::bad_samples_for(options.source, set.samples->size());
  bad.pass_over(set.gone);
  bad.count_over(team.ranks());
  const Results results = detail::results_of(
      detail::score_saved_model(saved, {set.samples}, options, devices, bad).at(0), saved.about,
      set.split);
  if (writes) write_samples(saved, set.samples, results, options, devices, bad);
  return results;
}

}  // namespace millrace
