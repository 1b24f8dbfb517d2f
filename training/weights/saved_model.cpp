#include <map>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/hub.hpp>
#include <millrace/models/detail/checkpoint_reader.hpp>
#include <millrace/models/safetensors.hpp>
#include <millrace/stages/detail/run_files.hpp>
#include <millrace/stages/run_state.hpp>
#include <millrace/training/options/toml.hpp>
#include <millrace/training/weights/saved_model.hpp>
#include <millrace/training/weights/weight_format.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

namespace {

constexpr const char* usual_weights = "model.safetensors";

fs::path file_in(const fs::path& from) {
  const RunFolder folder(from);
  if (fs::exists(fs::symlink_status(folder.best()))) return folder.best();
  if (const auto checkpoints = named_as_checkpoints(folder); !checkpoints.empty())
    return checkpoints.rbegin()->second;
  if (fs::exists(from / usual_weights)) return from / usual_weights;
  // An index comes before its shards. A pickle is taken only for the message that refuses it.
  for (const char* end : {".safetensors.index.json", ".safetensors", "pytorch_model.bin"}) {
    std::vector<fs::path> found;
    for (const fs::path& file : fs::directory_iterator(from)) {
      const std::string name = file.filename().string();
      if (name.ends_with(end) && !name.starts_with('.')) found.push_back(file);
    }
    if (found.size() == 1) return found[0];
    if (!found.empty())
      throw InputError(from.string() + " holds several " + end + " files; name one");
  }
  throw InputError(
      from.string() +
      " holds no checkpoint and no .safetensors file; name a run folder or a file of weights");
}

// The name decides only for a file that is missing or damaged.
bool is_checkpoint(const fs::path& file) {
  std::string start = read_start(file, 9);
  start.resize(9);
  if (start.starts_with("\x89HDF")) return true;
  const bool is_pickle = start.starts_with("PK\3\4") || start.starts_with('\x80');
  return start.back() != '{' && !is_pickle &&
         !is_one_of(file.extension().string(),
                    {".safetensors", ".json", ".pt", ".pth", ".bin", ".ckpt"});
}

void expect_app(bool fits, const SavedModel& saved, const std::string& app) {
  if (fits) return;
  throw InputError(saved.file.string() + " is a model of the " + saved.about.app + " app, not of " +
                   app);
}

SavedModel with_stored_about(const fs::path& file, ModelState state) {
  try {
    About about = About::from_note(state.notes.at("about"));
    return {file, std::move(state), std::move(about)};
  } catch (const JsonTooDeep& error) {
    throw InputError(file.string() + " has a description that cannot be read: " + error.what());
  } catch (const std::exception&) {
    throw InputError(file.string() + " was not saved by an app");
  }
}

/// The apps that the weights may be of.
struct Candidates {
  std::span<const App> apps;
  bool is_named = false;
};

SavedModel load_weight_file(const fs::path& file, Candidates of, const FindFile& beside) {
  WeightFile content = read_safetensors(file);
  if (content.metadata.contains(about_key)) {
    return with_stored_about(file, {.weights = std::move(content.weights),
                                    .notes = {{"about", content.metadata.at(about_key)}}});
  }
  for (const App& app : of.apps) {
    std::optional<SavedModel> saved =
        weight_format(app).import_file(file, content, beside, of.is_named);
    if (!saved) continue;
    saved->about.app = app.name;
    return std::move(*saved);
  }
  refuse(file, "these weights were not exported from the {} app", of.apps.front().name);
}

SavedModel load_from_hub(const std::string& model, Candidates of) {
  std::map<std::string, std::optional<fs::path>> fetched;
  const FindFile on_hub = [&](const std::string& name) {
    if (!fetched.contains(name)) fetched[name] = fetch_hub_file_if_there(model, name);
    return fetched[name];
  };
  for (const App& app : of.apps) weight_format(app).check_config(on_hub);
  return load_weight_file(fetch_hub_weights(model), of, on_hub);
}

SavedModel load_from_disk(const fs::path& from, Candidates of) {
  const fs::path file = fs::is_directory(from) ? file_in(from) : from;
  if (is_checkpoint(file)) return for_use(with_stored_about(file, read_checkpoint_for_use(file)));
  return load_weight_file(file, of, [&](const std::string& name) {
    const fs::path other = file.parent_path() / name;
    // A broken link is an error, and no absent file.
    return fs::exists(fs::symlink_status(other)) ? std::optional(other) : std::nullopt;
  });
}

SavedModel load_any(const std::string& from, Candidates of) {
  for (const App& app : of.apps) {
    std::optional<SavedModel> saved = weight_format(app).import_folder(from, of.is_named);
    if (!saved) continue;
    saved->about.app = app.name;
    return std::move(*saved);
  }
  return from.starts_with("hf:") ? load_from_hub(from.substr(3), of) : load_from_disk(from, of);
}

}  // namespace

SavedModel load_checkpoint(const fs::path& file, const std::string& app) {
  if (file.extension() != ".h5" && !is_checkpoint(file)) {
    throw InputError(file.string() +
                     " is no checkpoint to resume; --init starts from a file of weights");
  }
  SavedModel saved = with_stored_about(file, read_checkpoint(file));
  expect_app(saved.about.app == app, saved, app);
  return saved;
}

SavedModel for_use(SavedModel checkpoint) {
  Weights average = std::exchange(checkpoint.state.average, {});
  if (average.empty()) return checkpoint;
  const RunState run = RunState::from_notes(checkpoint.state.notes);
  checkpoint.is_average = !run.best || run.best->step != run.position.steps || run.best->is_average;
  if (checkpoint.is_average) checkpoint.state.weights = std::move(average);
  return checkpoint;
}

void announce_average(const SavedModel& saved) {
  if (saved.is_average)
    notice("Using the averaged weights (--ema) of " + saved.file.string() + ".");
}

SavedModel load_saved_model(const std::string& from, const App& app) {
  SavedModel saved = load_any(from, {{&app, 1}, true});
  const std::string& maker = saved.about.app;
  expect_app(maker == app.name || weight_format(app).takes_models_of(maker), saved, app.name);
  return saved;
}

SavedModel load_saved_model(const std::string& from, const std::vector<App>& apps) {
  return load_any(from, {apps, false});
}

Config saved_config(const SavedModel& saved) {
  const auto found = saved.state.notes.find("config");
  return found == saved.state.notes.end()
             ? Config{}
             : parse_toml(found->second, "the options in " + saved.file.string());
}

}  // namespace millrace::detail
