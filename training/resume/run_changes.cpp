#include <fmt/format.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/options/toml.hpp>
#include <millrace/training/resume/run_changes.hpp>

namespace millrace::detail {

namespace {

struct OptionChange {
  /// The values are as config.toml has them.
  std::string key, before, now;
  bool has_effect = false;
};

std::vector<OptionChange> option_changes(const Run::State& run) {
  const Config saved = saved_config(run.start.saved.value());
  TrainOptions options = run.options;
  TrainOptions usual = recipe(*run.app, options.recipe);
  const Options defaults = options_of(*run.app, usual);
  std::vector<OptionChange> changes;
  for (const Option& option : saved.empty() ? Options{} : options_of(*run.app, options)) {
    const std::string key = option.key();
    const Words now = words_of(option);
    // An option that is newer than the checkpoint was at its default.
    const Option* as_usual = find_option(defaults, key);
    const Words before = saved.contains(key) ? normalized(option, saved.at(key))
                         : as_usual          ? words_of(*as_usual)
                                             : Words{};
    if (now.empty() || now == before || option.traits.lasts == Lifetime::start) continue;
    changes.push_back({key, toml_value(option, before), toml_value(option, now),
                       option.traits.effect != Effect::none &&
                           (saved.contains(key) || options.given.contains(key))});
  }
  return changes;
}

std::string changes_with_effect(const Run::State& run, const std::set<std::string>& except) {
  std::string text;
  for (const auto& [key, before, now, has_effect] : option_changes(run)) {
    if (!has_effect || except.contains(key)) continue;
    text += fmt::format("{}--{} {} (the run had {})", text.empty() ? "" : ", ", key, now,
                        before.empty() ? "none" : before);
  }
  return text;
}

}  // namespace

void check_same_run(const Run::State& run, const std::vector<std::string>& faults) {
  const SavedModel& saved = run.start.saved.value();
  const auto expect = [&](const std::string& what, const Json& before, const Json& given) {
    if (nlohmann::json(before) == nlohmann::json(given)) return;  // in any order of keys
    throw InputError(fmt::format("cannot resume: the run's {} was {}, and is now {}; {}", what,
                                 dump_json(before), dump_json(given), way_to_start_anew(saved)));
  };
  const About& before = saved.about;
  expect("recipe", before.recipe, run.options.recipe);
  // These two cut a text up, so that it would seem to be another.
  for (const char* name : {"context", "dialogues"}) {
    expect(name, before.model.value(name, Json()), json_of(run.model).value(name, Json()));
  }
  expect("validation split", before.val_split, run.options.val_split);
  check_same_data(run, faults);
  expect("seed", before.seed, run.options.seed);
  // A model has these keys only where they differ from the usual.
  const Json usual{{"stem_pool", true}, {"interpolation", "bilinear"}, {"crop_mode", "center"}};
  Json earlier = usual;
  Json later = usual;
  earlier.update(before.model);
  later.update(json_of(run.model));
  for (const auto& [name, value] : later.items()) {
    if (name == changeable_key || name == "eval_size" || name == "eval_resize" || name == "views")
      continue;
    expect("model's " + name, earlier.value(name, Json()), value);
  }
}

std::string changed_options(const Run::State& run) {
  Words lines;
  for (const OptionChange& change : option_changes(run))
    lines.push_back(change.key + " = " + change.now);
  return in_prose(lines, ", ");
}

bool is_out_of_patience(const RunState& state, const TrainOptions& options) {
  return state.best && state.best->metric == options.monitor && options.patience > 0 &&
         state.best->epochs_since >= options.patience;
}

std::string why_no_step_is_left(const Run::State& run) {
  const RunState state = run.resumed();
  const auto [steps, epochs, samples] = state.position;
  if (epochs + (samples == run.data.parts.kept->size() ? 1 : 0) >= run.options.epochs) {
    return "has finished, and goes on with more --epochs";
  }
  if (is_out_of_patience(state, run.options)) {
    return "has stopped: its patience has run out, and it goes on with a larger --patience, or "
           "with 0";
  }
  if (run.options.max_steps && *run.options.max_steps <= steps) {
    return fmt::format("has made {} steps, and goes on with a larger --max-steps", steps);
  }
  return "";
}

void refuse_idle_options(const Run::State& run, const std::string& why_it_stays) {
  const std::string changes = changes_with_effect(run, {});
  if (changes.empty()) return;
  throw InputError(fmt::format(
      "no step would be trained with {}; choose another --out for a new run. This one {}", changes,
      why_it_stays));
}

void refuse_ignored_start(const Run::State& run) {
  const TrainOptions& options = run.options;
  const SavedModel& saved = run.start.saved.value();
  const auto began_with = [&](const Config& config) {
    return is_the_same_path(options.init, word_of(config, "init"), saved, RunFolder(options.out));
  };
  if (!options.init.empty() && !began_with(saved_config(saved)) &&
      !began_with(stored_config(options.out, options.resume))) {
    throw InputError(fmt::format(
        "{} holds a run that did not start from --init {}; choose another --out, or leave --init "
        "out to resume that run",
        options.out, options.init));
  }
  if (!run.start.is_past_origin) return;
  const std::string changes = changes_with_effect(run, {"epochs", "patience"});
  if (changes.empty()) return;
  throw InputError(fmt::format(
      "{} has gone on from --resume {} already, and would not go back to it for {}; choose another "
      "--out, or leave --resume out to change that from {} on",
      options.out, options.resume, changes, saved.file.string()));
}

void keep_batch_size(TrainOptions& options, Start& start) {
  constexpr const char* note = "batch_per_device";
  const std::string given =
      options.batch_per_device ? std::to_string(*options.batch_per_device) : "";
  if (!given.empty()) start.notes[note] = given;
  if (!start.resumes || !start.saved->state.notes.contains(note)) return;
  const std::string& before = start.saved->state.notes.at(note);
  const std::string size = word_of(saved_config(*start.saved), "batch-size");
  if (given == before && !size.empty()) {
    options.batch_per_device.reset();
    options.batch_size = std::stoll(size);
  } else if (given.empty() && size == std::to_string(options.batch_size.value_or(0))) {
    start.notes[note] = before;
  }
}

}  // namespace millrace::detail
