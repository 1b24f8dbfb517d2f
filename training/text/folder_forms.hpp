#pragma once

// What differs between the Hugging Face folders of GPT-2 and of Llama. All of it throws
// `InputError`.

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <millrace/base/detail/own_files.hpp>
#include <millrace/datasets/tokenizer.hpp>
#include <millrace/training/text/language_description.hpp>

namespace millrace::detail {

/// A folder on the disk, or a model on the hub.
struct ModelSource {
  /// As it was given.
  std::string from;
  /// Where the weights are.
  std::filesystem::path folder;

  bool is_on_hub() const { return from.starts_with("hf:"); }
  /// On the hub, one of the two caches may have the config, and the other the weights.
  std::filesystem::path config_folder() const;
  /// Empty if the model has no such file.
  std::filesystem::path file(const std::string& name) const;
};

struct FolderForm {
  /// The app's name, which is also the "model_type"; and the name for messages.
  const char* app;
  const char* title;
  /// How an export's config.json starts.
  std::string_view config_start;
  /// Those of an export that the other form lacks, or that would change what it means.
  std::vector<std::pair<const char*, IsOurs>> own_files;

  void (*check_config)(const std::filesystem::path& folder);
  /// All but the tokenizer. `has_tokenizer` is whether the folder brings one.
  LanguageDescription (*describe)(const ModelSource& source, bool has_tokenizer);
  Weights (*read_weights)(const std::filesystem::path& folder, const LanguageDescription& model);
  /// All but the tokenizer.
  void (*write)(const std::filesystem::path& folder, const LanguageDescription& model,
                const SpecialTokens& special, const Weights& weights);
};

const FolderForm& folder_form(Architecture architecture);

}  // namespace millrace::detail
