#include <algorithm>
#include <limits>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <millrace/base/detail/json.hpp>
#include <millrace/base/error.hpp>
#include <millrace/models/gpt2_folder.hpp>

namespace millrace {
namespace {

/// The settings of a config.json. One that is missing has Hugging Face's default.
class Gpt2Settings {
 public:
  using Json = nlohmann::json;

  explicit Gpt2Settings(std::string_view text) {
    try {
      all_ = detail::parse_json(text);
    } catch (const Json::exception& error) {
      throw InputError(
          fmt::format("it is not valid JSON ({}); fix it or download it again", error.what()));
    }
    if (!all_.is_object() || !(all_.contains("model_type") || all_.contains("n_embd"))) {
      throw InputError("it has neither \"model_type\" nor \"n_embd\", so it describes no GPT-2");
    }
  }

  /// The first of `allowed` is the usual value.
  void require(const char* key, const std::vector<Json>& allowed) const {
    if (!all_.contains(key) || std::ranges::count(allowed, all_[key]) > 0) return;
    throw InputError(fmt::format(
        "\"{}\" is {}, but Millrace computes GPT-2 only with {}; choose a model that has that", key,
        all_[key].dump(), allowed[0].dump()));
  }

  /// For a setting whose presence makes it another model.
  void forbid(const char* key, const char* meaning) const {
    if (!all_.contains(key) || all_[key].empty()) return;
    throw InputError(fmt::format("\"{}\" says that {}; choose a plain GPT-2", key, meaning));
  }

  /// Hugging Face takes either name.
  int size(const char* key, const char* alias, std::int64_t otherwise) const {
    const char* name = all_.contains(alias) ? alias : key;
    const Json value = all_.value(name, Json(otherwise));
    if (!value.is_number_integer() || value < 1 || value > std::numeric_limits<int>::max()) {
      throw InputError(
          fmt::format("\"{}\" is {}, but must be a whole number above 0", name, value.dump()));
    }
    return value.get<int>();
  }

  float probability(const char* key, float otherwise) const {
    const Json value = all_.value(key, Json(otherwise));
    if (value.is_number()) return value.get<float>();
    throw InputError(fmt::format("\"{}\" is {}, but must be a number", key, value.dump()));
  }

  std::optional<std::int32_t> token(const char* key, std::int64_t vocabulary,
                                    const Json& otherwise) const {
    Json value = all_.value(key, otherwise);
    if (value.is_array() && !value.empty()) value = Json(value[0]);
    if (!value.is_number_integer() || value < 0 || value >= vocabulary) return std::nullopt;
    return value.get<std::int32_t>();
  }

 private:
  Json all_;
};

}  // namespace

Gpt2Config parse_gpt2_config(std::string_view json) {
  const Gpt2Settings settings(json);
  settings.require("model_type", {"gpt2"});
  const auto only = [](const char* name) { return Gpt2Settings::Json::array({name}); };
  settings.require("architectures", {only("GPT2LMHeadModel"), only("GPT2Model"),
                                     only("TFGPT2LMHeadModel"), nullptr});
  settings.forbid("auto_map", "the model runs code of its own");
  settings.forbid("quantization_config", "the weights are quantized");
  settings.forbid("pruned_heads", "heads were removed");
  Gpt2Options options;
  options.layers = settings.size("n_layer", "num_hidden_layers", options.layers);
  options.heads = settings.size("n_head", "num_attention_heads", options.heads);
  options.width = settings.size("n_embd", "hidden_size", options.width);
  options.context = settings.size("n_positions", "max_position_embeddings", options.context);
  options.vocabulary = settings.size("vocab_size", "vocab_size", options.vocabulary);
  options.dropout = settings.probability("resid_pdrop", options.dropout);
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

}  // namespace millrace
