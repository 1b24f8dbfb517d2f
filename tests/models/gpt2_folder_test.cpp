#include <algorithm>
#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/detail/layout.hpp>
#include <millrace/models/gpt2_folder.hpp>
#include <millrace/models/safetensors.hpp>

#include "models/tiny_gpt2.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

struct TinyFolder {
  TinyFolder() { write_gpt2_folder(folder.path(), content); }

  Weights read_after_storing(const Weights& weights) const {
    write_safetensors(folder / "model.safetensors", {weights});
    return read_gpt2_folder(folder.path()).weights;
  }

  ScratchFolder folder;
  Gpt2Folder content{{.options = tiny_gpt2, .end_token = 3}, tiny_gpt2_weights()};
};

TEST_CASE("GPT-2's sizes have OpenAI's numbers of parameters") {
  const auto count = [](const char* name) { return gpt2(gpt2_size(name)).parameters.elements(); };
  CHECK(count("small") == 124'439'808);
  CHECK(count("medium") == 354'823'168);
  CHECK(count("large") == 774'030'080);
  CHECK(count("xl") == 1'557'611'200);
  CHECK(detail::device_shape(gpt2({}).parameters.entries()[0]) == Shape{50'304, 768});
  CHECK_THROWS_WITH(gpt2_size("huge"), ContainsSubstring("nano, mini"));
  CHECK_THROWS_WITH(gpt2({.heads = 5}), ContainsSubstring("multiple of 5"));
  CHECK_THROWS_WITH(gpt2({.layers = 0}), ContainsSubstring("layers"));
  CHECK_THROWS_WITH(gpt2({.dropout = 1}), ContainsSubstring("dropout"));
}

TEST_CASE("GPT-2 starts from Hugging Face's distributions") {
  const Model model = gpt2({.layers = 2, .heads = 2, .width = 64, .context = 64, .vocabulary = 64});
  for (const auto& [name, tensor] : model.parameters.initial_weights(1)) {
    CAPTURE(name);
    double expected = name.ends_with("c_proj.weight") ? 0.01 : 0.02;
    if (tensor.shape.rank() == 1) expected = name.ends_with("weight") ? 1 : 0;
    double squares = 0;
    for (const float value : tensor.span<float>()) squares += value * value;
    const double size = std::sqrt(squares / static_cast<double>(tensor.elements()));
    CHECK(std::abs(size - expected) <= 0.05 * expected);
  }
}

TEST_CASE("a GPT-2 folder reads back as it was written") {
  TinyFolder tiny;
  tiny.content.config.options.dropout = GENERATE(0.0F, 0.1F, 1e-5F);
  write_gpt2_folder(tiny.folder / "new/deeper", tiny.content);
  const Gpt2Folder read = read_gpt2_folder(tiny.folder / "new/deeper");
  CHECK(read.config == tiny.content.config);
  CHECK(are_equal(read.weights, tiny.content.weights));
}

TEST_CASE("GPT-2's weights load however Hugging Face has stored them") {
  const TinyFolder tiny;
  const Weights& expected = tiny.content.weights;
  Weights bare{{"h.0.attn.bias", host_tensor({1, 1, 12, 12})},
               {"h.1.attn.masked_bias", host_tensor({})}};
  for (const auto& [name, tensor] : expected) bare[name.substr(name.find('.') + 1)] = tensor;
  CHECK(are_equal(tiny.read_after_storing(bare), expected));

  Weights tied = expected;
  tied["lm_head.weight"] = expected.at("transformer.wte.weight");
  CHECK(are_equal(tiny.read_after_storing(tied), expected));
  tied.erase("transformer.wte.weight");
  CHECK(are_equal(tiny.read_after_storing(tied), expected));

  std::filesystem::remove(tiny.folder / "model.safetensors");
  const auto middle = std::next(expected.begin(), 9);
  write_safetensors(tiny.folder / "a.safetensors", {Weights(expected.begin(), middle)});
  write_safetensors(tiny.folder / "b.safetensors", {Weights(middle, expected.end())});
  write_text(
      tiny.folder / "model.safetensors.index.json",
      R"({"weight_map": {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}})");
  CHECK(are_equal(read_gpt2_folder(tiny.folder.path()).weights, expected));
  write_safetensors(tiny.folder / "b.safetensors", {expected});
  CHECK_THROWS_WITH(read_gpt2_folder(tiny.folder.path()), ContainsSubstring("two shards hold"));
}

TEST_CASE("a tensor that GPT-2 does not have is refused") {
  const TinyFolder tiny;
  const std::string name = GENERATE("score.weight", "transformer.h.0.attn.c_attn.lora_A.weight");
  Weights more = tiny.content.weights;
  more[name] = host_tensor({2, 16});
  CHECK_THROWS_WITH(tiny.read_after_storing(more), ContainsSubstring(name));
  write_safetensors(tiny.folder / "model.safetensors", {tiny.content.weights, {{name, 4}}});
  CHECK_THROWS_WITH(read_gpt2_folder(tiny.folder.path()), ContainsSubstring(name));
}

TEST_CASE("a folder that is not such a GPT-2 is refused with the cause") {
  const TinyFolder tiny;
  Weights untied = tiny.content.weights;
  untied["lm_head.weight"] = host_tensor({13, 16});
  CHECK_THROWS_WITH(tiny.read_after_storing(untied), ContainsSubstring("ties the two"));
  Gpt2Options deeper = tiny_gpt2;
  deeper.layers = 3;
  CHECK_THROWS_WITH(tiny.read_after_storing(tiny_gpt2_weights(deeper)),
                    ContainsSubstring("deeper"));

  const auto read = [&] { return read_gpt2_folder(tiny.folder.path()); };
  std::filesystem::rename(tiny.folder / "model.safetensors", tiny.folder / "pytorch_model.bin");
  CHECK_THROWS_WITH(read(), ContainsSubstring("pickle"));
  write_text(tiny.folder / "model.safetensors.index.json", "[]");
  CHECK_THROWS_WITH(read(), ContainsSubstring("weight_map"));
  write_text(tiny.folder / "config.json", "{\"n_embd\": ");
  CHECK_THROWS_WITH(read(), ContainsSubstring("config.json: it is not valid JSON"));
  std::filesystem::remove(tiny.folder / "config.json");
  CHECK_THROWS_WITH(read(), ContainsSubstring("has no config.json"));
  CHECK_THROWS_WITH(read_gpt2_config(tiny.folder / "none"), ContainsSubstring("not a folder"));
}

TEST_CASE("a config has Hugging Face's defaults and aliases") {
  CHECK(parse_gpt2_config(R"({"model_type": "gpt2"})") == Gpt2Config{{}, 50256, 50256});
  CHECK(parse_gpt2_config(R"({"n_embd": 24, "num_hidden_layers": 3, "n_inner": 96, "vocab_size": 9,
                              "eos_token_id": [4, 5], "layer_norm_epsilon": 0.00001})") ==
        Gpt2Config{.options = {.layers = 3, .width = 24, .vocabulary = 9}, .end_token = 4});
}

TEST_CASE("a config that asks for other arithmetic is refused by the setting's name") {
  const std::string setting = GENERATE(
      R"("model_type": "llama")", R"("activation_function": "gelu")", R"("n_inner": 100)",
      R"("layer_norm_epsilon": 1e-6)", R"("scale_attn_weights": false)", R"("n_layer": "12")",
      R"("scale_attn_by_inverse_layer_idx": true)", R"("add_cross_attention": true)",
      R"("tie_word_embeddings": false)", R"("n_head": 0)",
      R"("architectures": ["GPT2ForTokenClassification"])", R"("is_causal": false)",
      R"("auto_map": {"AutoModel": "own.Model"})", R"("quantization_config": {"bits": 4})",
      R"("pruned_heads": {"0": [1]})", R"("vocab_size": 99999999999)");
  CHECK_THROWS_WITH(parse_gpt2_config("{\"n_embd\": 768, " + setting + "}"),
                    ContainsSubstring(setting.substr(0, setting.find(':'))));
}

}  // namespace
}  // namespace millrace::testing
