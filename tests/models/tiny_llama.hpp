#pragma once

// The models of llama_cases.py.

#include <string>

#include <millrace/models/llama.hpp>

#include "models/tiny_gpt2.hpp"

namespace millrace::testing {

/// "tied" or "untied".
inline LlamaOptions tiny_llama(const std::string& name) {
  LlamaOptions options{2, 4, 32, tiny_gpt2.context, tiny_gpt2.vocabulary, 2, 24};
  if (name == "tied") return options.completed();
  options.key_heads = 1;
  options.head_size = 16;
  options.tied = false;
  options.rotary_base = 100;
  options.rotary_scaling = {.factor = 4, .original_context = 32};
  return options;
}

}  // namespace millrace::testing
