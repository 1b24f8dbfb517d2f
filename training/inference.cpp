#include <array>
#include <cmath>
#include <span>

#include <fmt/format.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/eval/kept_names.hpp>
#include <millrace/training/eval/mistakes.hpp>
#include <millrace/training/eval/probabilities.hpp>
#include <millrace/training/eval/scored_set.hpp>
#include <millrace/training/eval/scoring.hpp>
#include <millrace/training/inference.hpp>
#include <millrace/training/options/settings.hpp>

namespace millrace {
namespace {

/// A second pass, for the files that have a line or a picture for each sample.
void write_samples(const Run::State& run, const DatasetPtr& samples, const Results& results,
                   const EvalOptions& options) {
  const std::size_t classes = results.per_class.size();
  if (classes == 0)
    throw InputError("--probabilities and --mistakes need a loss that scores classes");
  if (results.task == Task::labels || results.is_per_pixel) {
    throw InputError("--probabilities and --mistakes need one class for each sample; use predict");
  }
  detail::Mistakes mistakes;
  const auto pass = [&](std::ostream* table) {
    const auto named = std::make_shared<detail::KeptNames>(samples);
    std::int64_t index = 0;
    detail::run_saved_model(
        run, run.start.saved.value(), {named}, true, run.options, [&](const Step& step) {
          for (std::size_t at = 0; at < step.outputs.size(); at += classes, ++index) {
            const Record sample = named->take(index);
            if (run.bad_samples.has_skipped(0, index)) continue;
            const auto probabilities =
                detail::softmax(std::span(step.outputs).subspan(at, classes));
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

Results evaluate(const App& app, const EvalOptions& wanted, const TrainOptions& options) {
  std::string split = wanted.split;
  check_values({{&split, "--split", "test|val|train|all", ""}});
  const std::array claims{
      wanted.probabilities.empty() ? nullptr
                                   : detail::check_probabilities_file(wanted.probabilities),
      wanted.mistakes.empty() ? nullptr : detail::check_mistakes_file(wanted.mistakes)};
  const bool writes = !wanted.probabilities.empty() || !wanted.mistakes.empty();
  Run::State run(app, options, writes ? detail::Purpose::predict : detail::Purpose::evaluate,
                 wanted.from);
  const detail::SavedModel& saved = run.start.saved.value();
  const detail::About as_saved = saved.about;
  if (writes && !as_saved.model.contains("classes")) {
    throw InputError(fmt::format("--{} does not apply to the {} app",
                                 wanted.mistakes.empty() ? "probabilities" : "mistakes", app.name));
  }
  if (options.data.empty() && as_saved.skips_bad_samples) run.options.source.on_bad_sample = "skip";

  detail::ScoredSet set;
  run.group.load_in_turns([&] {
    detail::ready_for_use(run);
    set = detail::load_scored_set(app, run.options, split, as_saved, saved.about.model);
  });
  run.group.expect_same({{"the number of samples", std::to_string(set.samples->size())},
                         {"the model's input", detail::dump_json(saved.about.model)},
                         {"--split", split},
                         {"--batch-size", std::to_string(options.batch_size.value_or(0))},
                         {"--precision", options.precision}},
                        "give all ranks the same data and options");
  detail::announce_target(as_saved);
  run.bad_samples = detail::bad_samples_for(run.options.source, set.samples->size());
  run.bad_samples.pass_over(set.gone);
  run.bad_samples.count_over(run.group.ranks());
  const Results results =
      detail::results_of(detail::score_saved_model(run, saved, {set.samples}, run.options).at(0),
                         saved.about, set.split);
  if (results.samples == 0)
    throw InputError("no sample has a label to score; use predict for such data");
  if (std::isnan(results.metrics.at("loss"))) {
    throw Error(std::string("the loss is NaN") + detail::causes_of_nan);
  }
  if (writes) write_samples(run, set.samples, results, wanted);
  return results;
}

}  // namespace millrace
