#include <fstream>

#include <millrace/apps/detail/gpt2_exchange.hpp>
#include <millrace/apps/detail/saved_model.hpp>
#include <millrace/datasets/hub.hpp>
#include <millrace/devices/error.hpp>
#include <millrace/models/safetensors.hpp>
#include <millrace/stages/run_folder.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

namespace {

constexpr const char* usual_weights = "model.safetensors";

fs::path file_in(const fs::path& from) {
  const RunFolder folder(from);
  if (fs::exists(folder.best())) return folder.best();
  if (const auto checkpoints = folder.checkpoints(); !checkpoints.empty())
    return checkpoints.rbegin()->second;
  if (fs::exists(from / usual_weights)) return from / usual_weights;
  std::vector<fs::path> found;
  for (const fs::path& file : fs::directory_iterator(from)) {
    if (file.extension() == ".safetensors" && !file.filename().string().starts_with('.'))
      found.push_back(file);
  }
  if (found.size() == 1) return found[0];
  throw InputError(
      from.string() +
      (found.empty()
           ? " holds no checkpoint and no .safetensors file; name a run folder or a file of weights"
           : " holds several .safetensors files; name one"));
}

fs::path file_of(const std::string& from) {
  if (from.starts_with("hf:")) return fetch_hub_file(from.substr(3), usual_weights);
  return fs::is_directory(from) ? file_in(from) : fs::path(from);
}

// The name decides only for a file that is missing or damaged.
bool is_checkpoint(const fs::path& file) {
  std::string start(9, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  if (start.starts_with("\x89HDF")) return true;
  const fs::path kind = file.extension();
  return start.back() != '{' && kind != ".safetensors" && kind != ".pt" && kind != ".pth" &&
         kind != ".bin";
}

void expect_app(bool fits, const SavedModel& saved, const std::string& app) {
  if (fits) return;
  throw InputError(saved.file.string() + " is a model of the " + saved.about.app + " app, not of " +
                   app);
}

About about_of(const SavedModel& saved) {
  try {
    return About::from_note(saved.state.notes.at("about"));
  } catch (const std::exception&) {
    throw InputError(saved.file.string() + " was not saved by one of the prebuilt apps");
  }
}

SavedModel load_weight_file(const fs::path& file, const std::string& app) {
  WeightFile content = read_safetensors(file);
  SavedModel saved{file, {std::move(content.weights)}};
  if (content.metadata.contains(about_key)) {
    saved.state.notes["about"] = content.metadata.at(about_key);
    saved.about = about_of(saved);
    return saved;
  }
  saved.about.app = app.empty() ? "imagenet" : app;
  try {
    saved.about.model = find_app(saved.about.app).describe_weights(saved.state.weights);
  } catch (const InputError& error) {
    throw InputError(file.string() + ": " + error.what());
  }
  return saved;
}

SavedModel load_any_checkpoint(const fs::path& file) {
  SavedModel saved{file, read_checkpoint(file)};
  saved.about = about_of(saved);
  return saved;
}

}  // namespace

SavedModel load_checkpoint(const fs::path& file, const std::string& app) {
  if (!is_checkpoint(file)) {
    throw InputError(file.string() +
                     " is no checkpoint to resume; --init starts from a file of weights");
  }
  SavedModel saved = load_any_checkpoint(file);
  expect_app(saved.about.app == app, saved, app);
  return saved;
}

SavedModel load_saved_model(const std::string& from, const std::string& app) {
  SavedModel saved;
  if (const std::optional<fs::path> folder = find_gpt2_folder(from, app)) {
    saved = import_gpt2_folder(*folder, from);
  } else {
    const fs::path file = file_of(from);
    saved = is_checkpoint(file) ? load_any_checkpoint(file) : load_weight_file(file, app);
  }
  expect_app(app.empty() || saved.about.app == app ||
                 (find_app(app).is_for_photos() && find_app(saved.about.app).is_for_photos()),
             saved, app);
  return saved;
}

}  // namespace millrace::detail
