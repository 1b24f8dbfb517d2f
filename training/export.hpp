#pragma once

#include <string>

namespace millrace {

/// The options of `millrace export`, each named after its flag.
struct ExportOptions {
  /// As `UseOptions::from`.
  std::string from;
  std::string to;
  /// Leaves out a ResNet's head.
  bool backbone = false;
};

/// `millrace export`: writes the weights as a safetensors file with PyTorch's names. The file also
/// describes the model, so that `--from` and `--init` take it back whole. A GPT-2 becomes a
/// Hugging Face folder with its tokenizer, unless `to` ends in .safetensors.
void export_model(const ExportOptions& options);

}  // namespace millrace
