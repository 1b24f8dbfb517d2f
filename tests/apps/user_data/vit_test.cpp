// ViTs through the real program: trained here, exchanged with others, and refused.

#include <regex>
#include <sstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/datasets/transforms.hpp>
#include <millrace/models/safetensors.hpp>
#include <millrace/models/vit.hpp>

#include "apps/photos.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

/// The program, beside photos, a.png, and the folder "timm" with a ViT for 16 pixels.
class Vits : protected Photos {
 protected:
  Vits() {
    write("a.png", encode_png(photo(0, 0)));
    // Large enough for every tensor, and the number of heads, to show in the result.
    for (const auto& [name, tensor] : weights_) {
      for (float& value : tensor.span<float>()) value *= name_matches("*norm*", name) ? 1 : 20;
    }
    save("timm", weights_, timm_);
  }

  void save(const std::string& folder, const Weights& weights, const Json& config = {}) const {
    create_directories(millrace_ / folder);
    write_safetensors(millrace_ / folder / "model.safetensors", {.weights = weights});
    if (!config.is_null()) write_text(millrace_ / folder / "config.json", config.dump());
  }

  Json probabilities(const std::string& from, const std::string& file = "a.png") const {
    return millrace_("predict imagenet --devices cpu --json " + file + " --from " + from)
        .json()
        .at(0)
        .at("probabilities");
  }

  Weights exported(const std::string& from) const {
    REQUIRE(millrace_("export --to e.safetensors --from " + from).status == 0);
    return read_safetensors(millrace_ / "e.safetensors").weights;
  }

  /// Each rule is a regular expression and its replacement.
  static Weights with_names(const Weights& weights,
                            const std::vector<std::pair<const char*, const char*>>& rules) {
    Weights result = weights;
    for (const auto& [from, to] : rules) {
      const std::regex rule(from);
      for (const auto& [name, tensor] : std::exchange(result, {}))
        result[std::regex_replace(name, rule, to)] = tensor;
    }
    return result;
  }

  const std::string tiny_ = " -d photos --model vit-tiny --width 12 --layers 2 -b 6 ";
  const Weights weights_ = vit({2, 2, 8, 12, 3, 16, 4}).parameters.initial_weights(1);
  const Json timm_ = Json::parse(R"({"architecture": "vit_tiny_patch16_224", "global_pool": "token",
    "model_args": {"embed_dim": 8, "num_heads": 2, "depth": 2, "patch_size": 4, "img_size": 16},
    "pretrained_cfg": {"input_size": [3, 224, 224], "crop_pct": 1, "interpolation": "bilinear"}})");
};

TEST_CASE_METHOD(Vits, "a ViT learns with a recipe of its own, and resumes with the same bits") {
  const std::string run = "cifar" + tiny_ + "--image-size 8 -e 30 --augment none --lr 0.005";
  CHECK(millrace_.train(run, "whole")["val"]["accuracy"] == 1);
  CHECK_THAT(millrace_.text_of("whole/config.toml"),
             ContainsSubstring(R"(recipe = "vit")") && ContainsSubstring(R"(optimizer = "adamw")"));
  const auto rate_at = [&](int step) {
    std::istringstream lines(millrace_.text_of("whole/steps.jsonl"));
    std::string line;
    for (int i = 0; i < step; ++i) std::getline(lines, line);
    return Json::parse(line).at("lr").get<double>();
  };
  CHECK(rate_at(1) < rate_at(10) / 5);
  CHECK(rate_at(90) < rate_at(10) / 5);

  millrace_.train(run + " --max-steps 4", "cut");
  millrace_.check_refused("train cifar --out cut --heads 2", "heads was 3");
  millrace_.train("cifar --recompute", "cut");
  CHECK(millrace_.losses("cut") == millrace_.losses("whole"));
}

TEST_CASE_METHOD(Vits, "weight decay spares a ViT's norms, biases and tokens") {
  const auto after_a_step = [&](const std::string& decay) {
    millrace_.train(
        "imagenet -d photos --init timm --recipe vit --image-size 16 --max-steps 1 "
        "--warmup 0 --no-eval --weight-decay " +
            decay,
        decay);
    return exported(decay);
  };
  const Weights without = after_a_step("0");
  for (const auto& [name, tensor] : after_a_step("9")) {
    CAPTURE(name);
    const bool is_matrix = tensor.shape.rank() == 2 || tensor.shape.rank() == 4;
    CHECK(std::ranges::equal(tensor.span<float>(), without.at(name).span<float>()) != is_matrix);
  }
}

TEST_CASE_METHOD(Vits, "options that do not fit the network are refused") {
  for (const auto& [options, text] : std::vector<std::pair<std::string, std::string>>{
           {tiny_ + "--image-size 32 --eval-size 48", "must be the same"},
           {tiny_ + "--image-size 30", "such as 32"},
           {tiny_ + "--heads 5", "5 heads"},
           {tiny_ + "--stem-pool no", "--stem-pool is for a ResNet"},
           {" -d photos --patch-size 8", "--patch-size is for a ViT"},
           {" -d photos --recompute", "--recompute is for a ViT"},
           {" -d photos --init timm --model resnet18", "try --model vit-tiny"},
           {" -d photos --init timm --layers 1", "try --layers 2"},
           {" -d photos --init timm --patch-size 8", "try --patch-size 4"},
           {" -d photos --init timm --heads 4", "try --heads 2"}}) {
    millrace_.check_refused("train imagenet" + options, text);
  }
}

TEST_CASE_METHOD(Vits, "a ViT loads under the names that other programs give it") {
  const Json expected = probabilities("timm");
  REQUIRE(millrace_("export --from timm --to hf").status == 0);
  CHECK(probabilities("hf") == expected);
  millrace_.check_refused("export --from hf --backbone --to hf", "the same folder");
  const Weights four = read_safetensors(millrace_ / "hf/model.safetensors").weights;
  CHECK(four.at("vit.encoder.layer.1.attention.attention.value.weight").shape == Shape{8, 8});
  Weights five = with_names(four, {{"encoder.layer", "layers"},
                                   {"attention.(q|k|v)(uery|ey|alue)", "$1_proj"},
                                   {"attention.output.dense", "attention.o_proj"},
                                   {"intermediate.dense", "mlp.fc1"},
                                   {"output.dense", "mlp.fc2"}});
  five["vit.pooler.dense.bias"] = host_tensor({8});
  save("hf", five);
  CHECK(probabilities("hf") == expected);
  millrace_.check_refused("export --from timm --to hf", "name another folder");

  save("bare", with_names(weights_, {{"cls_token", "class_token"},
                                     {"pos_embed", "encoder.pos_embedding"},
                                     {"patch_embed.proj", "conv_proj"},
                                     {"blocks.", "encoder.layers.encoder_layer_"},
                                     {"^norm", "encoder.ln"},
                                     {"norm", "ln_"},
                                     {"attn.qkv.", "self_attention.in_proj_"},
                                     {"attn.proj", "self_attention.out_proj"},
                                     {"fc1", "0"},
                                     {"fc2", "3"},
                                     {"^head", "heads.head"},
                                     {"^(.)", "module.$1"}}));
  millrace_.check_refused("predict imagenet a.png --from bare", "pass --heads");
  millrace_.check_refused("train imagenet -d photos --init bare", "pass --heads");
  CHECK(probabilities("bare --heads 2") == expected);
  CHECK(probabilities("bare --heads 1") != expected);
  millrace_.check_refused("predict imagenet a.png --from timm --heads 1", "with 2 heads");
}

TEST_CASE_METHOD(Vits, "ViT's image processor squashes, and its exports do as they were trained") {
  REQUIRE(millrace_("export --from timm --to hf").status == 0);
  write_text(millrace_ / "hf/preprocessor_config.json", R"({"size": 16})");
  write("b.png", encode_png(resize(photo(0, 0), 16, 16)));
  const Json squashed = probabilities("hf");
  CHECK(squashed == probabilities("hf", "b.png"));
  CHECK(squashed != probabilities("hf --crop-mode center"));
  CHECK(probabilities("hf --eval-resize 16") == probabilities("hf --crop-mode center"));
  remove(millrace_ / "hf/preprocessor_config.json");
  CHECK(probabilities("hf") == squashed);
  CHECK_THAT(millrace_("predict imagenet a.png --from hf").err,
             ContainsSubstring("no preprocessor_config.json"));

  millrace_.train("imagenet -d photos --init hf -e 1", "tuned");
  CHECK(probabilities("tuned") == probabilities("tuned", "b.png"));
  millrace_.train("imagenet" + tiny_ + "--image-size 16 --eval-resize 19 -e 1", "new");
  for (const std::string run : {"tuned", "new"}) {
    REQUIRE(millrace_("export --to again --from " + run).status == 0);
    CHECK(probabilities("again") == probabilities(run));
    CHECK(Json::parse(millrace_.text_of("again/config.json"))["id2label"]["1"] == "grün");
  }
}

TEST_CASE_METHOD(Vits, "an export keeps timm's crop, which Transformers cannot express") {
  Json config = timm_;
  config["pretrained_cfg"].update({{"input_size", {3, 16, 16}}, {"crop_pct", 0.84}});  // 19 pixels
  save("timm", weights_, config);
  CHECK_THAT(millrace_("export --from timm --to hf").err, ContainsSubstring("a pixel up"));
  CHECK(probabilities("hf") == probabilities("timm"));
  Json processor = Json::parse(millrace_.text_of("hf/preprocessor_config.json"));
  processor.erase("millrace_rounds_crop_offset");
  write_text(millrace_ / "hf/preprocessor_config.json", processor.dump());
  CHECK(probabilities("hf") != probabilities("timm"));

  write_text(millrace_ / "hf/config.json", "{}");
  millrace_.check_refused("export --from timm --to hf", "not from an export of a ViT");
}

TEST_CASE_METHOD(Vits, "an input_size for which timm would resize the positions is refused") {
  const Json expected = probabilities("timm");
  Json config = timm_;
  config["model_args"]["dynamic_img_size"] = true;
  save("timm", weights_, config);
  millrace_.check_refused("predict imagenet a.png --from timm", "dynamic_img_size");
  CHECK(probabilities("timm --eval-size 16") == expected);
}

TEST_CASE_METHOD(Vits, "a model with one output serves only for --init") {
  save("one", vit({2, 2, 8, 12, 1, 16, 4}).parameters.initial_weights(1), timm_);
  REQUIRE(millrace_("export --from one --to one.safetensors").status == 0);
  for (const std::string from : {"one", "one.safetensors"})
    millrace_.check_refused("predict imagenet a.png --from " + from, "one output");
  millrace_.train("imagenet -d photos --init one --max-steps 1", "tuned");
  CHECK(probabilities("tuned").size() == 3);
}

TEST_CASE_METHOD(Vits, "--init fine-tunes a ViT with no head, in both apps and at another size") {
  REQUIRE(millrace_("export --from timm --backbone --to body").status == 0);
  CHECK(read_safetensors(millrace_ / "body/model.safetensors").weights.contains("layernorm.bias"));
  millrace_.check_refused("predict imagenet a.png --from body", "no head");
  for (const std::string app : {"imagenet", "cifar"}) {
    const std::string run = app + " -d photos --init body --image-size 24 -e 2";
    const Exit first = millrace_("train --devices cpu " + run + " --max-steps 1 --out " + app);
    CHECK_THAT(first.err, ContainsSubstring("from 4x4 patches to 6x6") &&
                              ContainsSubstring("Fitting the head"));
    CHECK(millrace_.train(run, app)["val"]["accuracy"] == 1);
    CHECK_THAT(millrace_.text_of(app + "/config.toml"),
               ContainsSubstring(R"(recipe = "finetune")") && ContainsSubstring("lr = 3"));
    CHECK(exported(app).at("pos_embed").shape == Shape{1, 37, 8});
  }

  Weights resized = weights_;
  resized["pos_embed"] = resize_positions(weights_.at("pos_embed"), 6);
  save("wide", resized);
  CHECK(probabilities("timm --eval-size 24") == probabilities("wide --heads 2 --eval-resize 24"));
}

TEST_CASE_METHOD(Vits, "a ViT that Millrace does not compute is refused by name") {
  REQUIRE(millrace_("export --from timm --to hf").status == 0);
  const Json transformers = Json::parse(millrace_.text_of("hf/config.json"));
  const auto check = [&](const std::string& folder, const char* patch, const char* text) {
    Json config = folder == "hf" ? transformers : timm_;
    config.merge_patch(Json::parse(patch));
    write_text(millrace_ / folder / "config.json", config.dump());
    millrace_.check_refused("predict imagenet a.png --from " + folder, text);
  };
  check("hf", R"({"hidden_act": "quick_gelu"})", "quick_gelu");
  CHECK_THAT(millrace_("predict imagenet a.png --from hf").err, !ContainsSubstring(" away"));
  check("hf", R"({"image_size": 18})", "patches fill the image");
  check("hf", R"({"model_type": "llama"})", "use the llama app");
  check("hf", R"({"model_type": "vit_mae"})", "vit_mae");
  check("hf", R"({"model_type": "deit"})", "deit");
  check("hf", R"({"pruned_heads": {"0": [1]}})", "pruned_heads");
  check("hf", R"({"head_dim": 16})", "head_dim");
  check("hf", R"({"image_size": [16, 32]})", "image_size");
  check("hf", R"({"num_hidden_layers": 3})", "layers 3");
  check("hf", R"({"num_attention_heads": 3})", "3 heads");
  check("hf", R"({"layer_norm_eps": 0})", "epsilon");
  check("timm", R"({"global_pool": "avg"})", "global_pool");
  check("timm", R"({"model_args": {"init_values": 1e-5}})", "init_values");
  check("timm", R"({"model_args": {"act_layer": "silu"}})", "silu");
  check("timm", R"({"architecture": "vit_base_patch16_clip_224"})", "clip");
  check("timm", R"({"architecture": "deit_tiny_distilled_patch16_224"})", "distilled");

  for (const auto& [name, text] : {std::pair{"blocks.0.ls1.gamma", "layer scale"},
                                   {"reg_token", "registers"},
                                   {"dist_token", "distillation"},
                                   {"fc_norm.weight", "average pooling"},
                                   {"blocks.0.adapter.weight", "adapter"}}) {
    Weights weights = weights_;
    weights[name] = host_tensor({8});
    save("timm", weights, timm_);
    millrace_.check_refused("predict imagenet a.png --from timm", text);
    millrace_.check_refused("train imagenet -d photos --init timm", text);
  }
}

}  // namespace
}  // namespace millrace::testing
