#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <millrace/datasets/download.hpp>

namespace millrace {

/// The path of a file from the main branch of `model` (OWNER/NAME) on the Hugging Face hub. It is
/// taken from Millrace's cache or Hugging Face's own, else downloaded into Millrace's. All files of
/// one model are of one commit: the one that the caches hold, else the newest.
/// Throws `InputError` for a name that is malformed, unknown to the hub or closed to this user, and
/// `DownloadError` for any other failure. Any number of processes may call it at once.
std::filesystem::path fetch_hub_file(const std::string& model, const std::string& file);

/// The same, but empty if the hub answers 404 for the file, or one of the caches has recorded that.
/// Any other failure throws. Without a network, a file that is neither cached nor recorded as
/// absent gives `NoNetworkError`, which is a `DownloadError`.
std::optional<std::filesystem::path> fetch_hub_file_if_there(const std::string& model,
                                                             const std::string& file);

/// The path of the model's model.safetensors, or else of its model.safetensors.index.json with all
/// the shards beside it. Throws as `fetch_hub_file` does.
std::filesystem::path fetch_hub_weights(const std::string& model);

}  // namespace millrace
