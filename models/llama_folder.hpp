#pragma once

// Hugging Face's folder for a Llama: config.json and model.safetensors.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/models/llama.hpp>

namespace millrace {

struct LlamaConfig {
  /// `recompute` is not stored.
  LlamaOptions options;
  /// "bos_token_id", "eos_token_id" and "pad_token_id", without any outside the vocabulary.
  std::optional<std::int32_t> start_token;
  std::vector<std::int32_t> end_tokens;
  std::optional<std::int32_t> padding_token;

  bool operator==(const LlamaConfig&) const = default;
};

/// From the text of a config.json of Transformers 4 or 5. Throws an `InputError` that names the
/// setting if the model is not a Llama as `llama` computes it.
LlamaConfig parse_llama_config(std::string_view json);
/// Both versions read it.
std::string format_llama_config(const LlamaConfig& config);

/// The same for a folder's config.json, without reading the weights.
LlamaConfig read_llama_config(const std::filesystem::path& folder);

/// Throws `InputError` for a pattern that, by Hugging Face's names, picks other rows of a joined
/// projection than by ours, as "*v_proj*" does.
void check_llama_patterns(const std::vector<std::string>& patterns, const LlamaOptions& options);

struct LlamaFolder {
  LlamaConfig config;
  /// Exactly those of `llama(config.options)`, so with the projections joined.
  Weights weights;
};

/// Names may lack "model.", and the weights may be in shards. Stored rotary frequencies are
/// ignored. Throws `InputError` for any other tensor that the model does not have.
Weights read_llama_weights(const std::filesystem::path& folder, const LlamaOptions& options);

/// The config, and the weights that it describes.
LlamaFolder read_llama_folder(const std::filesystem::path& folder);

/// Writes what `from_pretrained` loads, making the folder if need be. Other files in it stay.
void write_llama_folder(const std::filesystem::path& folder, const LlamaFolder& content);

}  // namespace millrace
