#pragma once

#include <filesystem>
#include <string>

#include <millrace/models/model_state.hpp>
#include <millrace/training/weights/about.hpp>

namespace millrace::detail {

struct SavedModel {
  std::filesystem::path file;
  ModelState state;
  About about;
  /// Whether the state's weights are the checkpoint's average.
  bool is_average = false;

  /// Whether no Millrace run made these weights. An export of such weights is still of that kind.
  bool is_from_outside() const { return about.recipe.empty(); }
};

/// The key of an `About` among a safetensors file's metadata.
inline constexpr const char* about_key = "millrace";

/// The key, in a `Data::model`, of the settings that a resumed run may change.
inline constexpr const char* changeable_key = "latest";

/// A checkpoint of `app`. Throws `InputError` for anything else.
SavedModel load_checkpoint(const std::filesystem::path& file, const std::string& app);

/// A checkpoint as a model to use. If it has an average, that takes the place of the weights,
/// unless they have won its epoch.
SavedModel for_use(SavedModel checkpoint);
/// Tells the user if `for_use` took the average.
void announce_average(const SavedModel& saved);

/// Whatever --from may name, `for_use` and without an optimizer's state. Throws `InputError` unless
/// `app` can use it.
SavedModel load_saved_model(const std::string& from, const App& app);
/// The same for whichever of `apps` it is of.
SavedModel load_saved_model(const std::string& from, const std::vector<App>& apps);

/// The config.toml that it was saved with; empty for an export.
Config saved_config(const SavedModel& saved);

}  // namespace millrace::detail
