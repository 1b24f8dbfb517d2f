#include <algorithm>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/generator.hpp>
#include <millrace/models/llama_folder.hpp>
#include <millrace/models/safetensors.hpp>

#include "models/tiny_llama.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

LlamaConfig llama_config_with(const std::string& settings) {
  return parse_llama_config(R"({"model_type": "llama", )" + settings + "}");
}

TEST_CASE("a Llama's sizes have the published numbers of parameters") {
  CHECK(llama(llama_size("8b")).parameters.elements() == 8'030'261'248);
  CHECK(llama({30, 9, 576, 8192, 49'152, 3, 1536}).parameters.elements() == 134'515'008);
  CHECK(llama_size("nano").completed() == LlamaOptions{4, 4, 128, 128, 32'000, 4, 352, 32});
  CHECK_THROWS_WITH(llama_size("huge"), ContainsSubstring("xl or 8b"));
  CHECK_THROWS_WITH(llama({.heads = 5}), ContainsSubstring("multiple of its 5 heads"));
  CHECK_THROWS_WITH(llama({.key_heads = 5}), ContainsSubstring("key heads must divide"));
  CHECK_THROWS_WITH(llama({.width = 36}), ContainsSubstring("even"));
}

TEST_CASE("a Llama folder has Hugging Face's tensors, and reads back as it was written") {
  const ScratchFolder folder;
  const LlamaOptions options = tiny_llama(GENERATE("tied", "untied"));
  const LlamaFolder content{{options, 1, {3, 4}}, recorded_weights(llama(options))};
  write_llama_folder(folder.path(), content);
  CHECK(read_llama_config(folder.path()) == content.config);
  const auto read_from = [&](const Weights& stored) {
    write_safetensors(folder / "model.safetensors", {stored});
    return read_llama_folder(folder.path()).weights;
  };

  Weights stored = read_safetensors(folder / "model.safetensors").weights;
  CHECK(stored.contains("lm_head.weight") == !options.tied);
  const std::string keys = "model.layers.1.self_attn.k_proj.weight";
  CHECK(stored.at(keys).shape == Shape{16, 32});
  CHECK(are_equal(read_from(stored), content.weights));
  Weights bare{{"layers.0.self_attn.rotary_emb.inv_freq", host_tensor({4})}};
  for (const auto& [name, tensor] : stored)
    bare[name.substr(name.starts_with("model.") ? 6 : 0)] = tensor;
  CHECK(are_equal(read_from(bare), content.weights));

  bare["layers.0.self_attn.q_proj.bias"] = host_tensor({32});
  CHECK_THROWS_WITH(read_from(bare), ContainsSubstring("q_proj.bias"));
  stored[keys] = host_tensor({32, 32});
  CHECK_THROWS_WITH(read_from(stored), ContainsSubstring(keys + "' is [32, 32]"));
}

TEST_CASE("a Llama's config is read as Transformers 4 and 5 write it") {
  CHECK(
      llama_config_with(R"("head_dim": null, "rope_scaling": null, "pretraining_tp": 2)") ==
      LlamaConfig{{32, 32, 4096, 2048, 32'000, 32, 11'008, 128, false, 10'000, {}, 1e-6F}, 1, {2}});
  const std::string llama3 = R"("rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0,
      "high_freq_factor": 4.0, "original_max_position_embeddings": 8192})";
  const LlamaConfig four = llama_config_with(R"("rope_theta": 5e5, "rope_scaling": {)" + llama3);
  CHECK(four.options.rotary_base == 500'000);
  CHECK(four.options.rotary_scaling == ops::RotaryScaling{32, 1, 4, 8192});
  CHECK(llama_config_with(R"("rope_parameters": {"rope_theta": 500000, )" + llama3) == four);
  const LlamaConfig linear =
      llama_config_with(R"("rope_scaling": {"type": "linear", "factor": 2})");
  CHECK(linear.options.rotary_scaling == ops::RotaryScaling{2});
  CHECK(parse_llama_config(format_llama_config(linear)) == linear);
}

TEST_CASE("a Llama's config that asks for other arithmetic is refused by the setting's name") {
  const std::string setting = GENERATE(
      R"("model_type": "mistral")", R"("hidden_act": "gelu")", R"("attention_bias": true)",
      R"("mlp_bias": true)", R"("sliding_window": 4096)", R"("rope_interleaved": true)",
      R"("rope_scaling": {"type": "dynamic", "factor": 2})", R"("rope_scaling": 2)",
      R"("rope_parameters": {"rope_type": "yarn"})", R"("partial_rotary_factor": 0.5)",
      R"("rope_theta": 1, "rope_parameters": {"rope_theta": 2})", R"("rms_norm_eps": "1e-5")",
      R"("quantization_config": {"bits": 4})", R"("layer_types": ["sliding_attention"])",
      R"("architectures": ["LlamaForSequenceClassification"])", R"("num_key_value_heads": 0)",
      R"("auto_map": {"AutoModel": "own.Model"})", R"("tie_word_embeddings": "yes")");
  CHECK_THROWS_WITH(llama_config_with(setting),
                    ContainsSubstring(setting.substr(0, setting.find(':'))));
  CHECK_THROWS_WITH(llama_config_with(R"("rope_parameters": {"mrope_section": [1]})"),
                    ContainsSubstring("mrope_section"));
}

TEST_CASE("the cache of a long context grows with the sequence") {
  // All of it would take 4 TiB.
  const LlamaOptions options{
      .layers = 1, .heads = 64, .width = 8, .context = 1 << 24, .vocabulary = 13, .head_size = 512};
  CHECK(Generator(open_devices("cpu")[0], options, recorded_weights(llama(options)))
            .next_logits(std::vector{1})
            .size() == 13);

  LlamaOptions tiny = tiny_llama("tied");
  tiny.context = 1100;
  Generator generator(open_devices("cpu")[0], tiny, recorded_weights(llama(tiny)));
  const auto ids = tiny_gpt2_tokens(1, 0, 1025);
  generator.next_logits(std::span(ids).first(1024));
  const std::vector<float> cached = generator.next_logits(ids);
  const std::vector<float> whole = generator.logits(ids);
  CHECK(std::ranges::equal(cached, std::span(whole).last(13),
                           [](float a, float b) { return std::abs(a - b) < 1e-4; }));
}

}  // namespace
}  // namespace millrace::testing
