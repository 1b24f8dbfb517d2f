#pragma once

// Hugging Face's folder for a language model: config.json and model.safetensors. All of it throws
// `InputError`.

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/models/parameters.hpp>

namespace millrace::detail {

/// Calls `parse` with the text of the folder's config.json, and names that file in its errors.
void parse_folder_config(const std::filesystem::path& folder,
                         const std::function<void(std::string_view)>& parse);

/// How an architecture's tensors are stored.
struct StoredNames {
  /// For messages: "GPT-2", and "GPT2LMHeadModel".
  const char* model;
  const char* python_class;
  /// A model without its head is saved without `prefix`, so that its names start as one of `bare`.
  std::string prefix;
  std::vector<std::string> bare;
  /// How the names end of buffers that are computed anew, and so ignored.
  std::vector<std::string> buffers;
  /// The embedding that "lm_head.weight" is tied to; empty if it is not.
  std::string tied_table;
};

/// Exactly the tensors of `wanted`, from one file or from shards. Any other is refused.
Weights read_folder_weights(const std::filesystem::path& folder, const StoredNames& names,
                            const Parameters& wanted);

/// Makes the folder if need be. Other files in it stay.
void write_model_folder(const std::filesystem::path& folder, const Weights& weights,
                        const std::string& config);

}  // namespace millrace::detail
