#pragma once

// Hugging Face's folder for a GPT-2: config.json and model.safetensors.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <millrace/models/gpt2.hpp>

namespace millrace {

struct Gpt2Config {
  /// `dropout` is read from "resid_pdrop". `recompute` is not stored.
  Gpt2Options options;
  /// "bos_token_id", "eos_token_id" and "pad_token_id". One outside the vocabulary reads as none.
  std::optional<std::int32_t> start_token, end_token, padding_token;

  bool operator==(const Gpt2Config&) const = default;
};

/// From the text of a config.json. Throws an `InputError` that names the setting if the model is
/// not GPT-2 as `gpt2` computes it.
Gpt2Config parse_gpt2_config(std::string_view json);
std::string format_gpt2_config(const Gpt2Config& config);

/// The same for a folder's config.json, without reading the weights.
Gpt2Config read_gpt2_config(const std::filesystem::path& folder);

struct Gpt2Folder {
  Gpt2Config config;
  /// Exactly those of `gpt2(config.options)`.
  Weights weights;
};

/// Names may lack "transformer.", and the weights may be in shards. Attention's mask buffers are
/// ignored, and an "lm_head.weight" must equal the token embedding. Throws `InputError` otherwise,
/// and for any tensor that GPT-2 does not have.
Weights read_gpt2_weights(const std::filesystem::path& folder, const Gpt2Options& options);

/// The config, and the weights that it describes.
Gpt2Folder read_gpt2_folder(const std::filesystem::path& folder);

/// Writes what `from_pretrained` loads, making the folder if need be. Other files in it stay.
void write_gpt2_folder(const std::filesystem::path& folder, const Gpt2Folder& content);

}  // namespace millrace
