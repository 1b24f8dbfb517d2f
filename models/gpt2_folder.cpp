#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/model_config.hpp>
#include <millrace/models/detail/model_folder.hpp>
#include <millrace/models/gpt2_folder.hpp>

namespace millrace {

Gpt2Config parse_gpt2_config(std::string_view json) {
  const auto settings = detail::ModelSettings::parse("GPT-2", json);
  if (settings.at("model_type").is_null() && settings.at("n_embd").is_null()) {
    throw InputError(R"(it has neither "model_type" nor "n_embd", so it describes no GPT-2)");
  }
  settings.require_plain("gpt2", {"GPT2LMHeadModel", "GPT2Model", "TFGPT2LMHeadModel"});
  Gpt2Options options;
  options.layers = settings.size("n_layer", options.layers, "num_hidden_layers");
  options.heads = settings.size("n_head", options.heads, "num_attention_heads");
  options.width = settings.size("n_embd", options.width, "hidden_size");
  options.context = settings.size("n_positions", options.context, "max_position_embeddings");
  options.vocabulary = settings.size("vocab_size", options.vocabulary);
  options.dropout = static_cast<float>(settings.number("resid_pdrop", options.dropout));
  options.check();

  settings.require("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  settings.require("layer_norm_epsilon", {1e-5, 1e-5F});
  settings.require("n_inner", {4 * options.width, nullptr});
  settings.require("scale_attn_weights", {true});
  settings.require("scale_attn_by_inverse_layer_idx", {false});
  settings.require("add_cross_attention", {false});
  settings.require("is_causal", {true});
  settings.require("tie_word_embeddings", {true});
  constexpr int end_of_text = 50256;
  return {options, settings.token("bos_token_id", options.vocabulary, end_of_text),
          settings.token("eos_token_id", options.vocabulary, end_of_text),
          settings.token("pad_token_id", options.vocabulary, nullptr)};
}

std::string format_gpt2_config(const Gpt2Config& config) {
  const Gpt2Options& options = config.options;
  options.check();
  const auto id = [](const std::optional<std::int32_t>& token) {
    return token ? std::to_string(*token) : "null";
  };
  // Hugging Face wants a float even for 0.
  const std::string dropout = options.dropout == 0 ? "0.0" : fmt::format("{}", options.dropout);
  return fmt::format(R"({{
  "architectures": ["GPT2LMHeadModel"],
  "model_type": "gpt2",
  "n_layer": {0},
  "n_head": {1},
  "n_embd": {2},
  "n_positions": {3},
  "vocab_size": {4},
  "embd_pdrop": {5},
  "attn_pdrop": {5},
  "resid_pdrop": {5},
  "activation_function": "gelu_new",
  "layer_norm_epsilon": 1e-05,
  "initializer_range": 0.02,
  "tie_word_embeddings": true,
  "bos_token_id": {6},
  "eos_token_id": {7},
  "pad_token_id": {8}
}}
)",
                     options.layers, options.heads, options.width, options.context,
                     options.vocabulary, dropout, id(config.start_token), id(config.end_token),
                     id(config.padding_token));
}

Gpt2Config read_gpt2_config(const std::filesystem::path& folder) {
  Gpt2Config config;
  detail::parse_folder_config(folder, [&](auto text) { config = parse_gpt2_config(text); });
  return config;
}

Weights read_gpt2_weights(const std::filesystem::path& folder, const Gpt2Options& options) {
  return detail::read_folder_weights(folder,
                                     {"GPT-2",
                                      "GPT2LMHeadModel",
                                      "transformer.",
                                      {"wte.", "wpe.", "h.", "ln_f."},
                                      {".attn.bias", ".attn.masked_bias"},
                                      "transformer.wte.weight"},
                                     gpt2(options).parameters);
}

Gpt2Folder read_gpt2_folder(const std::filesystem::path& folder) {
  const Gpt2Config config = read_gpt2_config(folder);
  return {config, read_gpt2_weights(folder, config.options)};
}

void write_gpt2_folder(const std::filesystem::path& folder, const Gpt2Folder& content) {
  gpt2(content.config.options).parameters.check_fit(content.weights);
  detail::write_model_folder(folder, content.weights, format_gpt2_config(content.config));
}

}  // namespace millrace
