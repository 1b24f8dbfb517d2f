#include <map>

#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/hub.hpp>
#include <millrace/models/detail/checkpoint_reader.hpp>
#include <millrace/models/safetensors.hpp>
#include <millrace/stages/detail/run_files.hpp>
#include <millrace/training/detail/saved_model.hpp>
#include <millrace/training/images/outside_resnet.hpp>
#include <millrace/training/text/gpt2_exchange.hpp>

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

About about_of(const SavedModel& saved) {
  try {
    return About::from_note(saved.state.notes.at("about"));
  } catch (const JsonTooDeep& error) {
    throw InputError(saved.file.string() +
                     " has a description that cannot be read: " + error.what());
  } catch (const std::exception&) {
    throw InputError(saved.file.string() + " was not saved by one of the prebuilt apps");
  }
}

bool takes_resnets(const std::string& app) {
  return app.empty() || find_app(app).is_for_photos();
}

SavedModel load_weight_file(const fs::path& file, const std::string& app, const FindFile& beside) {
  WeightFile content = read_safetensors(file);
  if (content.metadata.contains(about_key)) {
    SavedModel saved{file, {std::move(content.weights)}};
    saved.state.notes["about"] = content.metadata.at(about_key);
    saved.about = about_of(saved);
    return saved;
  }
  const auto config = takes_resnets(app) ? read_resnet_config(beside) : std::nullopt;
  try {
    if (takes_resnets(app)) return load_outside_resnet(file, content, config, app);
    const Json model = find_app(app).describe_weights(content.weights);
    return {file, {std::move(content.weights)}, {.app = app, .model = model}};
  } catch (const InputError& error) {
    throw InputError(file.string() + ": " + error.what());
  }
}

SavedModel model_in_checkpoint(const fs::path& file, ModelState state) {
  SavedModel saved{file, std::move(state)};
  saved.about = about_of(saved);
  return saved;
}

SavedModel load_from_hub(const std::string& model, const std::string& app) {
  std::map<std::string, std::optional<fs::path>> fetched;
  const FindFile on_hub = [&](const std::string& name) {
    if (!fetched.contains(name)) fetched[name] = fetch_hub_file_if_there(model, name);
    return fetched[name];
  };
  // Another architecture is refused before its weights are downloaded.
  if (takes_resnets(app)) read_resnet_config(on_hub);
  return load_weight_file(fetch_hub_weights(model), app, on_hub);
}

SavedModel load_from_disk(const fs::path& from, const std::string& app) {
  const fs::path file = fs::is_directory(from) ? file_in(from) : from;
  if (is_checkpoint(file)) return model_in_checkpoint(file, read_checkpoint_for_use(file));
  return load_weight_file(file, app, [&](const std::string& name) {
    const fs::path other = file.parent_path() / name;
    // A broken link is an error, and no absent file.
    return fs::exists(fs::symlink_status(other)) ? std::optional(other) : std::nullopt;
  });
}

}  // namespace

SavedModel load_checkpoint(const fs::path& file, const std::string& app) {
  if (file.extension() != ".h5" && !is_checkpoint(file)) {
    throw InputError(file.string() +
                     " is no checkpoint to resume; --init starts from a file of weights");
  }
  SavedModel saved = model_in_checkpoint(file, read_checkpoint(file));
  expect_app(saved.about.app == app, saved, app);
  return saved;
}

SavedModel load_saved_model(const std::string& from, const std::string& app) {
  SavedModel saved;
  if (const std::optional<fs::path> folder = find_gpt2_folder(from, app)) {
    saved = import_gpt2_folder(*folder, from);
  } else {
    saved =
        from.starts_with("hf:") ? load_from_hub(from.substr(3), app) : load_from_disk(from, app);
  }
  expect_app(app.empty() || saved.about.app == app ||
                 (find_app(app).is_for_photos() && find_app(saved.about.app).is_for_photos()),
             saved, app);
  return saved;
}

}  // namespace millrace::detail
