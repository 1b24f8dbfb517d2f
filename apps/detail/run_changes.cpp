#include <algorithm>
#include <format>
#include <sstream>

#include <millrace/apps/detail/options_of_one_start.hpp>
#include <millrace/apps/detail/run_changes.hpp>
#include <millrace/apps/detail/settings.hpp>
#include <millrace/devices/error.hpp>

namespace millrace::detail {

void check_same_run(const SavedModel& saved, const About& now) {
  const auto expect = [&](const std::string& what, const Json& before, const Json& given) {
    if (before == given) return;
    throw InputError(
        std::format("cannot resume {}: its {} was {}, and is now {}; start a new run in "
                    "another folder, from these weights with --init",
                    saved.file.string(), what, before.dump(), given.dump()));
  };
  const About& before = saved.about;
  expect("recipe", before.recipe, now.recipe);
  // These two cut a text up, so that it would seem to be another.
  for (const char* name : {"context", "dialogues"}) {
    expect(name, before.model.value(name, Json()), now.model.value(name, Json()));
  }
  expect("validation split", before.val_split, now.val_split);
  if (before.fingerprint != now.fingerprint) {
    throw InputError(
        std::format("cannot resume {}: the training data ({}) differs from what it was "
                    "trained on ({}); pass that with --data, or start a new run with --init",
                    saved.file.string(), now.data, before.data));
  }
  expect("seed", before.seed, now.seed);
  // A model has these keys only where they differ from the usual.
  const Json usual{{"stem_pool", true}, {"interpolation", "bilinear"}};
  Json earlier = usual;
  Json later = usual;
  earlier.update(before.model);
  later.update(now.model);
  for (const auto& [name, value] : later.items()) {
    if (name == changeable_key || name == "eval_size" || name == "eval_resize") continue;
    if (name == "class_names" && before.model.value(name, Json()) != value) {
      throw InputError(
          "cannot resume " + saved.file.string() +
          ": its classes were others; pass the same --classes, or start a new run with --init");
    }
    expect("model's " + name, earlier.value(name, Json()), value);
  }
}

std::string saved_option(const SavedModel& saved, const std::string& key) {
  const auto found = saved.state.notes.find("config");
  return found == saved.state.notes.end() ? "" : value_in(found->second, key);
}

std::string changed_options(const SavedModel& saved, const TrainOptions& options) {
  if (!saved.state.notes.contains("config")) return "";
  const std::string usual = to_toml(recipe(options.app, options.recipe));
  std::istringstream lines(to_toml(options));
  std::string changes;
  for (std::string line; std::getline(lines, line);) {
    const std::string key = line.substr(0, line.find(" = "));
    if (key == line || key == "app" || std::ranges::count(options_of_one_start, key) > 0) continue;
    // An option that is newer than the checkpoint was at its default.
    std::string before = saved_option(saved, key);
    if (before.empty()) before = value_in(usual, key);
    if (line != key + " = " + before) changes += (changes.empty() ? "" : ", ") + line;
  }
  return changes;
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
        std::format("{}; the run was on {}, and --devices auto resumes it on what is here",
                    error.what(), options.devices));
  }
}

}  // namespace millrace::detail
