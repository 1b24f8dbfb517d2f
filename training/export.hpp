#pragma once

#include <string>

#include <millrace/training/app.hpp>

namespace millrace {

/// The options of `millrace export`, each named after its flag.
struct ExportOptions {
  /// As `EvalOptions::from`.
  std::string from;
  std::string to;
  /// Leaves out an image model's head.
  bool backbone = false;
};

/// `millrace export`: writes the weights as a safetensors file with PyTorch's names. The file also
/// describes the model, so that `--from` and `--init` take it back whole. A GPT-2 or a Llama
/// becomes a Hugging Face folder with its tokenizer, and a ViT with its image processor, unless
/// `to` ends in .safetensors. The model is of one of `apps`.
void export_model(const std::vector<App>& apps, const ExportOptions& options);

}  // namespace millrace
