#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/training/command_line.hpp>

namespace millrace {

/// The options of `millrace generate`, each named after its flag.
struct GenerateOptions {
  /// As `EvalOptions::from`.
  std::string from;
  std::string prompt;
  std::int64_t max_tokens = 200;
  double temperature = 1;
  std::int64_t top_k = 0;
  double top_p = 1;
  std::uint64_t seed = 0;
  std::string devices = "auto";
  std::int64_t threads = 0;
  std::string precision = "fp32";

  /// Gets the prompt, then each new piece of text, always in whole characters. It has no flag.
  std::function<void(std::string_view text)> on_text;
};

struct Generation {
  /// The prompt and the completion.
  std::string text;
  std::string completion;
  /// The new tokens, with any that ended the text.
  std::vector<std::int32_t> ids;
  /// What the model was given.
  std::vector<std::int32_t> prompt_ids;
  /// Without loading the model.
  double seconds = 0;
};

/// `millrace generate`. A model that was trained on dialogues finishes the prompt's last line, and
/// stops after one of its own. Throws `InputError` for anything wrong with the options or the
/// files.
Generation generate(GenerateOptions options);

std::string to_json(const Generation& generation);

/// For `main`.
Command generate_command();

}  // namespace millrace
