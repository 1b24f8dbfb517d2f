#pragma once

// The `gpt2` app's models as Hugging Face folders.

#include <filesystem>
#include <optional>
#include <string>

#include <millrace/training/detail/saved_model.hpp>

namespace millrace::detail {

/// The folder, if that is what `from` names. `app` is the one that wants it, or empty for any. A
/// model on the hub is downloaded.
std::optional<std::filesystem::path> find_gpt2_folder(const std::string& from,
                                                      const std::string& app);

/// `folder` is what `find_gpt2_folder` gave for `from`.
SavedModel import_gpt2_folder(const std::filesystem::path& folder, const std::string& from);

/// Throws `InputError` if that would replace a file that is not from an earlier export.
void export_gpt2_folder(const SavedModel& saved, const std::filesystem::path& folder);

}  // namespace millrace::detail
