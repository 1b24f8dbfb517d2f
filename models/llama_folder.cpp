#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/model_config.hpp>
#include <millrace/models/detail/model_folder.hpp>
#include <millrace/models/llama_folder.hpp>

namespace millrace {
namespace {
using detail::ModelSettings;

/// Transformers 4 has "rope_theta" and "rope_scaling", and 5 has both within "rope_parameters".
void read_rotary_settings(const ModelSettings& settings, LlamaOptions& options) {
  using Json = ModelSettings::Json;
  Json all = Json::object();
  const auto add = [&](const std::string& key, const Json& value) {
    if (value.is_null() || *all.emplace(key, value).first == value) return;
    throw InputError(fmt::format("it gives \"{}\" as both {} and {}; keep the one that is meant",
                                 key, all[key].dump(), value.dump()));
  };
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) add(key, settings.at(key));
  for (const char* group : {"rope_scaling", "rope_parameters"}) {
    const Json members = settings.at(group);
    if (!members.is_object()) settings.require(group, {nullptr});
    for (const auto& [key, value] : members.items()) add(key == "type" ? "rope_type" : key, value);
  }
  const ModelSettings rope("Llama", all);
  const Json type = all.value("rope_type", Json("default"));
  if (type != "default" && type != "linear" && type != "llama3") {
    throw InputError(fmt::format(
        R"(the "rope_type" of "rope_scaling" or "rope_parameters" is {}, but Millrace computes only )"
        R"("default", "linear" and "llama3"; choose a model that has one of those)",
        type.dump()));
  }
  rope.require("partial_rotary_factor", {1});
  options.rotary_base = rope.number("rope_theta", 10000);
  ops::RotaryScaling& scaling = options.rotary_scaling;
  std::vector<std::string> known{"rope_type", "rope_theta", "partial_rotary_factor",
                                 "original_max_position_embeddings"};
  const auto number = [&](const char* key) {
    return rope.number(known.emplace_back(key).c_str(), {});
  };
  if (type != "default") scaling.factor = number("factor");
  if (type == "llama3") {
    scaling.low_frequency_factor = number("low_freq_factor");
    scaling.high_frequency_factor = number("high_freq_factor");
    scaling.original_context = rope.size("original_max_position_embeddings", options.context);
  }
  for (const auto& [key, value] : all.items()) {
    if (std::ranges::count(known, key) == 0) rope.forbid(key.c_str(), "positions turn another way");
  }
}

/// Rows of one of our parameters, under Hugging Face's name.
struct StoredRows {
  std::string name;
  Shape shape;
};

std::vector<StoredRows> stored_rows(const Parameters::Entry& entry, const LlamaOptions& options) {
  const auto part = [&](const char* name, std::int64_t rows) {
    const std::size_t module = entry.name.rfind('.', entry.name.rfind('.') - 1);
    return StoredRows{entry.name.substr(0, module + 1) + name + ".weight",
                      entry.shape.with(0, rows)};
  };
  if (entry.name.ends_with(".qkv_proj.weight")) {
    const std::int64_t keys = options.key_heads * options.head_size;
    return {part("q_proj", entry.shape[0] - 2 * keys), part("k_proj", keys), part("v_proj", keys)};
  }
  if (entry.name.ends_with(".gate_up_proj.weight")) {
    return {part("gate_proj", options.mlp_width), part("up_proj", options.mlp_width)};
  }
  return {{entry.name, entry.shape}};
}

}  // namespace

LlamaConfig parse_llama_config(std::string_view json) {
  const auto settings = ModelSettings::parse("Llama", json);
  if (settings.at("model_type").is_null()) {
    throw InputError(R"(it has no "model_type", so it describes no Llama)");
  }
  settings.require_plain("llama", {"LlamaForCausalLM", "LlamaModel", "LLaMAForCausalLM"});
  settings.require("hidden_act", {"silu", "swish"});
  for (const char* key :
       {"attention_bias", "mlp_bias", "rope_interleaved", "add_cross_attention"}) {
    settings.require(key, {false, nullptr});
  }
  for (const char* key : {"sliding_window", "attention_chunk_size", "quantization"}) {
    settings.require(key, {nullptr});
  }
  settings.require("is_causal", {true});
  settings.require("tie_word_embeddings", {true, false});
  for (const ModelSettings::Json& type : settings.at("layer_types")) {
    if (type != "full_attention") settings.forbid("layer_types", "some layers attend another way");
  }

  const auto size_or_0 = [&](const char* key) {
    return settings.at(key).is_null() ? 0 : settings.size(key, 0);
  };
  LlamaOptions options{.layers = settings.size("num_hidden_layers", 32),
                       .heads = settings.size("num_attention_heads", 32),
                       .width = settings.size("hidden_size", 4096),
                       .context = settings.size("max_position_embeddings", 2048),
                       .vocabulary = settings.size("vocab_size", 32000),
                       .key_heads = size_or_0("num_key_value_heads"),
                       .mlp_width = settings.size("intermediate_size", 11008),
                       .head_size = size_or_0("head_dim"),
                       .tied = settings.at("tie_word_embeddings") == true,
                       .epsilon = static_cast<float>(settings.number("rms_norm_eps", 1e-6)),
                       .dropout = static_cast<float>(settings.number("attention_dropout", 0))};
  read_rotary_settings(settings, options);
  return {options.completed(), settings.token("bos_token_id", options.vocabulary, 1),
          settings.tokens("eos_token_id", options.vocabulary, 2),
          settings.token("pad_token_id", options.vocabulary, nullptr)};
}

std::string format_llama_config(const LlamaConfig& config) {
  using Json = nlohmann::ordered_json;
  const LlamaOptions options = config.options.completed();
  const ops::RotaryScaling& scaling = options.rotary_scaling;
  Json rope;
  if (scaling.original_context > 0) {
    rope = {{"rope_type", "llama3"},
            {"factor", scaling.factor},
            {"low_freq_factor", scaling.low_frequency_factor},
            {"high_freq_factor", scaling.high_frequency_factor},
            {"original_max_position_embeddings", scaling.original_context}};
  } else if (scaling.factor != 1) {
    rope = {{"rope_type", "linear"}, {"factor", scaling.factor}};
  }
  // The shortest decimal of an f32, so that 1e-5 reads as it was given.
  const auto decimal = [](float value) { return std::stod(fmt::format("{}", value)); };
  const auto id = [](const auto& token) { return token ? Json(*token) : Json(); };
  const std::vector<std::int32_t>& ends = config.end_tokens;
  const Json json{
      {"architectures", {"LlamaForCausalLM"}},
      {"model_type", "llama"},
      {"num_hidden_layers", options.layers},
      {"num_attention_heads", options.heads},
      {"num_key_value_heads", options.key_heads},
      {"head_dim", options.head_size},
      {"hidden_size", options.width},
      {"intermediate_size", options.mlp_width},
      {"max_position_embeddings", options.context},
      {"vocab_size", options.vocabulary},
      {"hidden_act", "silu"},
      {"rms_norm_eps", decimal(options.epsilon)},
      {"rope_theta", options.rotary_base},
      {"rope_scaling", rope},
      {"attention_dropout", decimal(options.dropout)},
      {"tie_word_embeddings", options.tied},
      {"torch_dtype", "float32"},
      {"bos_token_id", id(config.start_token)},
      {"eos_token_id", ends.size() > 1 ? Json(ends) : id(ends.empty() ? nullptr : &ends[0])},
      {"pad_token_id", id(config.padding_token)}};
  return json.dump(2) + '\n';
}

LlamaConfig read_llama_config(const std::filesystem::path& folder) {
  LlamaConfig config;
  detail::parse_folder_config(folder, [&](auto text) { config = parse_llama_config(text); });
  return config;
}

void check_llama_patterns(const std::vector<std::string>& patterns, const LlamaOptions& options) {
  const LlamaOptions all = options.completed();
  const Parameters ours = llama(all).parameters;
  for (const Parameters::Entry& entry : ours.entries()) {
    const std::vector<StoredRows> parts = stored_rows(entry, all);
    for (const std::string& pattern : patterns) {
      const auto is_picked = [&](const StoredRows& part) {
        return name_matches(pattern, part.name);
      };
      const auto picked = std::ranges::find_if(parts, is_picked);
      if (picked == parts.end()) continue;
      if (name_matches(pattern, entry.name) && std::ranges::all_of(parts, is_picked)) continue;
      const std::string module = entry.name.substr(0, entry.name.rfind('.'));
      throw InputError(fmt::format(
          "the pattern '{}' means '{}', which here is only a part of the joined tensor '{}'; name "
          "all of that, as '*{}' does, or none of it",
          pattern, picked->name, entry.name, module.substr(module.rfind('.'))));
    }
  }
}

Weights read_llama_weights(const std::filesystem::path& folder, const LlamaOptions& options) {
  const LlamaOptions all = options.completed();
  const Parameters ours = llama(all).parameters;
  Parameters theirs;
  for (const Parameters::Entry& entry : ours.entries()) {
    for (const auto& [name, shape] : stored_rows(entry, all)) theirs.add(name, shape, {});
  }
  Weights weights = detail::read_folder_weights(folder,
                                                {"Llama",
                                                 "LlamaForCausalLM",
                                                 "model.",
                                                 {"embed_tokens.", "layers.", "norm."},
                                                 {"rotary_emb.inv_freq"},
                                                 all.tied ? "model.embed_tokens.weight" : ""},
                                                theirs);
  for (const Parameters::Entry& entry : ours.entries()) {
    if (weights.contains(entry.name)) continue;
    float* next = (weights[entry.name] = host_tensor(entry.shape)).as<float>();
    for (const StoredRows& part : stored_rows(entry, all)) {
      next = std::ranges::copy(weights.extract(part.name).mapped().span<float>(), next).out;
    }
  }
  return weights;
}

LlamaFolder read_llama_folder(const std::filesystem::path& folder) {
  const LlamaConfig config = read_llama_config(folder);
  return {config, read_llama_weights(folder, config.options)};
}

void write_llama_folder(const std::filesystem::path& folder, const LlamaFolder& content) {
  const LlamaOptions options = content.config.options.completed();
  const Parameters ours = llama(options).parameters;
  ours.check_fit(content.weights);
  Weights theirs;
  for (const Parameters::Entry& entry : ours.entries()) {
    const Tensor& whole = content.weights.at(entry.name);
    std::int64_t first = 0;
    for (const auto& [name, shape] : stored_rows(entry, options)) {
      theirs[name] = whole.alias(whole.rows(first, shape[0]));
      first += shape[0];
    }
  }
  detail::write_model_folder(folder, theirs, format_llama_config(content.config));
}

}  // namespace millrace
