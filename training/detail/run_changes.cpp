#include <algorithm>
#include <array>
#include <sstream>

#include <fmt/format.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/detail/data_changes.hpp>
#include <millrace/training/detail/options_of_one_start.hpp>
#include <millrace/training/detail/run_changes.hpp>
#include <millrace/training/detail/settings.hpp>

namespace millrace::detail {

namespace {

// These leave the weights and the scores as they are, or are paths to what is compared by content.
constexpr std::array<std::string_view, 24> options_without_effect{
    "cache",         "classes",         "concurrency",     "data",           "data-on-device",
    "deterministic", "devices",         "eval-batch-size", "init",           "keep",
    "labels",        "max-bad-samples", "memory-budget",   "no-cuda-graphs", "no-tune",
    "on-bad-sample", "prefetch",        "recompute",       "save-every",     "threads",
    "timeout",       "tokenizer",       "val-data",        "val-labels"};

struct OptionChange {
  std::string key, before, now;
};

std::vector<OptionChange> option_changes(const SavedModel& saved, const TrainOptions& options) {
  if (!saved.state.notes.contains("config")) return {};
  const std::string usual = to_toml(recipe(options.app, options.recipe));
  std::istringstream lines(to_toml(options));
  std::vector<OptionChange> changes;
  for (std::string line; std::getline(lines, line);) {
    const std::string key = line.substr(0, line.find(" = "));
    if (key == line || key == "app" || std::ranges::count(options_of_one_start, key) > 0) continue;
    OptionChange change{key, saved_option(saved, key), line.substr(key.size() + 3)};
    // An option that is newer than the checkpoint was at its default.
    if (change.before.empty()) change.before = value_in(usual, key);
    if (change.before != change.now) changes.push_back(std::move(change));
  }
  return changes;
}

std::string changes_with_effect(const SavedModel& saved, const TrainOptions& options,
                                const std::set<std::string>& except) {
  std::string text;
  for (const auto& [key, before, now] : option_changes(saved, options)) {
    const bool is_new_default = saved_option(saved, key).empty() && !options.given.contains(key);
    if (is_new_default || except.contains(key) ||
        std::ranges::count(options_without_effect, key) > 0)
      continue;
    text += fmt::format("{}--{} {} (the run had {})", text.empty() ? "" : ", ", key, now,
                        before.empty() ? "none" : before);
  }
  return text;
}

}  // namespace

void check_same_run(const SavedModel& saved, const RunData& run,
                    const std::vector<std::string>& faults) {
  const auto expect = [&](const std::string& what, const Json& before, const Json& given) {
    if (before == given) return;
    throw InputError(fmt::format("cannot resume: the run's {} was {}, and is now {}; {}", what,
                                 dump_json(before), dump_json(given), way_to_start_anew(saved)));
  };
  const About& before = saved.about;
  expect("recipe", before.recipe, run.options.recipe);
  // These two cut a text up, so that it would seem to be another.
  for (const char* name : {"context", "dialogues"}) {
    expect(name, before.model.value(name, Json()), run.data.model.value(name, Json()));
  }
  expect("validation split", before.val_split, run.options.val_split);
  check_same_data(saved, run, faults);
  expect("seed", before.seed, run.options.seed);
  // A model has these keys only where they differ from the usual.
  const Json usual{{"stem_pool", true}, {"interpolation", "bilinear"}};
  Json earlier = usual;
  Json later = usual;
  earlier.update(before.model);
  later.update(run.data.model);
  for (const auto& [name, value] : later.items()) {
    if (name == changeable_key || name == "eval_size" || name == "eval_resize") continue;
    expect("model's " + name, earlier.value(name, Json()), value);
  }
}

std::string saved_option(const SavedModel& saved, const std::string& key) {
  const auto found = saved.state.notes.find("config");
  return found == saved.state.notes.end() ? "" : value_in(found->second, key);
}

std::string changed_options(const SavedModel& saved, const TrainOptions& options) {
  std::string text;
  for (const auto& [key, before, now] : option_changes(saved, options)) {
    text += fmt::format("{}{} = {}", text.empty() ? "" : ", ", key, now);
  }
  return text;
}

bool is_out_of_patience(const RunState& state, const TrainOptions& options) {
  return state.best && state.best->metric == options.monitor && options.patience > 0 &&
         state.best->epochs_since >= options.patience;
}

std::string why_no_step_is_left(const SavedModel& saved, const RunData& run) {
  const RunState state = RunState::from_notes(saved.state.notes);
  const auto [steps, epochs, samples] = state.position;
  if (epochs + (samples == run.parts.kept->size() ? 1 : 0) >= run.options.epochs) {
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

void refuse_idle_options(const SavedModel& saved, const TrainOptions& options,
                         const std::string& why_it_stays) {
  const std::string changes = changes_with_effect(saved, options, {});
  if (changes.empty()) return;
  throw InputError(fmt::format(
      "no step would be trained with {}; choose another --out for a new run. This one {}", changes,
      why_it_stays));
}

void refuse_ignored_start(const Start& start, const TrainOptions& options) {
  const SavedModel& saved = start.saved.value();
  const auto began_with = [&](const std::string& init) {
    return is_the_same_path(options.init, unquoted(init), saved, RunFolder(options.out));
  };
  if (!options.init.empty() && !began_with(saved_option(saved, "init")) &&
      !began_with(value_in(stored_config(options.out, options.resume), "init"))) {
    throw InputError(fmt::format(
        "{} holds a run that did not start from --init {}; choose another --out, or leave --init "
        "out to resume that run",
        options.out, options.init));
  }
  if (!start.is_past_origin) return;
  const std::string changes = changes_with_effect(saved, options, {"epochs", "patience"});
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
  const std::string size = saved_option(*start.saved, "batch-size");
  if (given == before && !size.empty()) {
    options.batch_per_device.reset();
    options.batch_size = std::stoll(size);
  } else if (given.empty() && size == std::to_string(options.batch_size.value_or(0))) {
    start.notes[note] = before;
  }
}

Devices open_devices_to_train(const TrainOptions& options, const std::shared_ptr<Ranks>& ranks) {
  try {
    return open_devices_for(options, ranks);
  } catch (const InputError& error) {
    const std::string stored = stored_config(options.out, options.resume);
    if (value_in(stored, "devices") != '"' + options.devices + '"') throw;
    throw InputError(
        fmt::format("{}; the run was on {}, and --devices auto resumes it on what is here",
                    error.what(), options.devices));
  }
}

}  // namespace millrace::detail
