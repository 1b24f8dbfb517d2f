// ResNets that other programs saved, through the real program.

#include <regex>
#include <utility>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fmt/format.h>

#include <millrace/datasets/transforms.hpp>
#include <millrace/models/resnet.hpp>
#include <millrace/models/safetensors.hpp>

#include "apps/photos.hpp"
#include "datasets/helpers.hpp"
#include "datasets/loopback_server.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Renamings = std::vector<std::pair<std::string, std::string>>;

Weights outside_weights(ResNetOptions options = {.classes = 3}) {
  options.width = 4;
  return resnet(options).parameters.initial_weights(1);
}

Weights renamed(const Weights& weights, const Renamings& renamings) {
  std::vector<std::pair<std::regex, std::string>> rules;
  for (const auto& [from, to] : renamings) rules.emplace_back(std::regex(from), to);
  Weights result;
  for (const auto& [old_name, tensor] : weights) {
    std::string name = old_name;
    for (const auto& [from, to] : rules) name = std::regex_replace(name, from, to);
    result[name] = tensor;
  }
  return result;
}

Weights as_transformers_names_them(const Weights& weights) {
  Renamings rules{{"^conv1", "resnet.embedder.embedder.convolution"},
                  {"^bn1", "resnet.embedder.embedder.normalization"},
                  {"downsample.0", "shortcut.convolution"},
                  {"downsample.1", "shortcut.normalization"},
                  {"^fc", "classifier.1"}};
  for (int i = 0; i < 4; ++i) {
    rules.emplace_back(fmt::format("^layer{}", i + 1),
                       fmt::format("resnet.encoder.stages.{}.layers", i));
    rules.emplace_back(fmt::format("conv{}", i + 1), fmt::format("layer.{}.convolution", i));
    rules.emplace_back(fmt::format("bn{}", i + 1), fmt::format("layer.{}.normalization", i));
  }
  return renamed(weights, rules);
}

const Json timm_config = Json::parse(R"({"architecture": "resnet18", "pretrained_cfg": {
  "input_size": [3, 32, 32], "crop_pct": 0.85, "interpolation": "bicubic"}})");
const Json transformers_config =
    Json::parse(R"({"model_type": "resnet", "layer_type": "basic", "depths": [2, 2, 2, 2]})");

Json patched(Json config, const std::string& patch) {
  config.merge_patch(Json::parse(patch));
  return config;
}

/// The program, beside photos, a.png, and plain.safetensors with no config.
class OutsideWeights : protected Photos {
 protected:
  OutsideWeights() {
    write_text(millrace_ / "a.png", png(photo(0, 0)));
    save("plain.safetensors", outside_weights());
  }

  void save(const std::string& file, const Weights& weights) const {
    create_directories((millrace_ / file).parent_path());
    write_safetensors(millrace_ / file, {.weights = weights});
  }

  /// Into the folder "m".
  void publish(const Json& config, const Weights& weights = outside_weights()) const {
    save("m/model.safetensors", weights);
    write_text(millrace_ / "m/config.json", config.dump());
  }

  Json prediction(const std::string& arguments) const {
    return millrace_("predict imagenet --devices cpu --json --from " + arguments).json().at(0);
  }

  Json probabilities(const std::string& from) const {
    return prediction(from + " --eval-size 32 a.png").at("probabilities");
  }

  Json scores(const std::string& arguments) const {
    return millrace_("eval imagenet --devices cpu --json --from " + arguments).json();
  }

  Json description(const std::string& from) const {
    REQUIRE(millrace_("export --to out/e.safetensors --from " + from).status == 0);
    return Json::parse(read_safetensors(millrace_ / "out/e.safetensors").metadata.at("millrace"))
        .at("model");
  }

  void check_refused_everywhere(const std::string& from, const std::string& text) const {
    for (const char* command : {"predict imagenet a.png --from ", "eval imagenet -d photos --from ",
                                "export --to out/e.safetensors --from "}) {
      millrace_.check_refused(command + from, text);
    }
    millrace_.check_refused(start_ + from, text);
  }

  const std::string start_ =
      "train imagenet -d photos --devices cpu --width 4 --image-size 32 --eval-size 32 -b 4 "
      "--max-steps 1 --no-eval --init ";
};

TEST_CASE_METHOD(OutsideWeights, "a ResNet with tensors that a plain one lacks is refused") {
  for (const char* name : {"layer1.0.se.fc1.weight", "layer4.1.gamma", "attnpool.weight"}) {
    Weights weights = outside_weights();
    weights[name] = host_tensor({1, 4});
    save("se.safetensors", weights);
    check_refused_everywhere("se.safetensors", name);
  }
  // An export's note does not vouch for what was added later.
  millrace_.train(tiny_imagenet + " --max-steps 1 --no-eval", "a");
  REQUIRE(millrace_("export --from a --to own.safetensors").status == 0);
  WeightFile own = read_safetensors(millrace_ / "own.safetensors");
  own.weights["layer1.0.se.weight"] = host_tensor({4});
  write_safetensors(millrace_ / "own.safetensors", own);
  millrace_.check_refused("predict imagenet a.png --from own.safetensors", "layer1.0.se.weight");
  millrace_.check_refused(start_ + "own.safetensors", "layer1.0.se.weight");
}

TEST_CASE_METHOD(OutsideWeights, "a ResNet loads under the names that other programs give it") {
  const Json expected = probabilities("plain.safetensors");
  Weights counted = outside_weights();
  counted["bn1.num_batches_tracked"] = host_tensor({});
  for (const Weights& weights :
       {counted, renamed(counted, {{"^fc", "fc.1"}}), renamed(counted, {{"^(.)", "model.$1"}}),
        renamed(counted, {{"^(.)", "module.net.body.$1"}, {"body.fc", "head"}}),
        renamed(counted, {{"^layer2", "layer2._orig_mod"}, {"^(.)", "_orig_mod.$1"}}),
        renamed(counted, {{"downsample", "shortcut"}, {"^fc", "linear"}}),
        as_transformers_names_them(counted)}) {
    CAPTURE(weights.begin()->first);
    save("other.safetensors", weights);
    CHECK(probabilities("other.safetensors") == expected);
  }
  description("other.safetensors");
  CHECK(read_safetensors(millrace_ / "out/e.safetensors").weights.contains("layer1.0.bn2.bias"));

  const Weights deep = outside_weights({.depth = 50, .classes = 3});
  save("deep.safetensors", deep);
  publish({{"model_type", "resnet"}}, as_transformers_names_them(deep));
  CHECK(probabilities("m") == probabilities("deep.safetensors"));

  for (const auto& [depth, stages] :
       {std::pair{101, Json{3, 4, 23, 3}}, {152, Json{3, 8, 36, 3}}}) {
    publish({{"model_type", "resnet"}, {"depths", stages}},
            as_transformers_names_them(outside_weights({.depth = depth, .classes = 3})));
    CHECK(description("m").at("depth") == depth);
    publish({{"architecture", fmt::format("resnet{}", depth)}},
            read_safetensors(millrace_ / "out/e.safetensors").weights);
    CHECK(description("m").at("depth") == depth);
  }

  Weights two = renamed(counted, {{"^(.)", "model.$1"}});
  two.merge(renamed(counted, {{"^(.)", "teacher.$1"}}));
  save("two.safetensors", two);
  check_refused_everywhere("two.safetensors", "teacher.bn1.bias");
}

TEST_CASE_METHOD(OutsideWeights, "a head of several layers is only good for --init") {
  Weights weights = renamed(outside_weights(), {{"^fc", "fc.0"}});
  weights["fc.2.weight"] = host_tensor({3, 3});
  weights["fc.2.bias"] = host_tensor({3});
  save("mlp.safetensors", weights);
  millrace_.check_refused("predict imagenet a.png --from mlp.safetensors", "fc.2.bias");
  millrace_.check_refused("export --to e.safetensors --from mlp.safetensors", "fc.");
  const Exit started = millrace_(start_ + "mlp.safetensors --out a");
  CHECK(started.status == 0);
  CHECK_THAT(started.err,
             ContainsSubstring("Loaded 100 of 102") && ContainsSubstring("fc.2.weight"));
}

TEST_CASE_METHOD(OutsideWeights, "a pickle is called one, whatever its name") {
  const std::string zip = "PK\3\4" + std::string(60, '\b');
  for (const char* file : {"last.ckpt", "best.pth.tar", "old/pytorch_model.bin"}) {
    write_text(millrace_ / file, zip);
  }
  for (const std::string from : {"last.ckpt", "best.pth.tar", "old"}) {
    millrace_.check_refused("predict imagenet a.png --from " + from, "as torch.save writes");
  }
}

TEST_CASE_METHOD(OutsideWeights, "a 3x3 stem needs --stem-pool unless it was trained here") {
  millrace_.train(
      "cifar -d photos --width 4 --image-size 8 --max-steps 1 --train-eval none --stem-pool no",
      "a");
  REQUIRE(millrace_("export --from a --to own.safetensors").status == 0);
  const auto loss = [&](const std::string& arguments) {
    return millrace_("eval cifar -d photos --eval-size 8 --devices cpu --json --from " + arguments)
        .json()
        .at("loss");
  };
  const Json expected = loss("a");
  CHECK(loss("own.safetensors") == expected);
  millrace_.check_refused("eval cifar --from a --stem-pool yes", "trained with --stem-pool no");

  save("bare.safetensors", read_safetensors(millrace_ / "own.safetensors").weights);
  CHECK(loss("bare.safetensors --stem-pool no") == expected);
  CHECK(loss("bare.safetensors --stem-pool yes") != expected);
  REQUIRE(millrace_("export --from bare.safetensors --to again.safetensors").status == 0);
  CHECK(loss("again.safetensors --stem-pool no") == expected);
  const std::string start =
      "train cifar -d photos --devices cpu --width 4 --image-size 8 --max-steps 1 --no-eval "
      "--init ";
  for (const std::string file : {"bare.safetensors", "again.safetensors"}) {
    millrace_.check_refused("eval cifar -d photos --from " + file, "--stem-pool no");
    millrace_.check_refused("predict cifar a.png --from " + file, "--stem-pool no");
    millrace_.check_refused(start + file, "--stem-pool no");
  }
  for (const std::string pool : {"yes", "no"}) {
    CHECK(millrace_(start + "bare.safetensors --stem-pool " + pool + " --out " + pool).status == 0);
    CHECK(description(pool).value("stem_pool", true) == (pool == "yes"));
  }
}

TEST_CASE_METHOD(OutsideWeights,
                 "a config of another architecture is refused, though the tensors fit") {
  for (const std::string name :
       {"resnet18d", "resnetblur18", "seresnet18", "resnext50_32x4d", "wide_resnet50_2"}) {
    publish({{"architecture", name}});
    millrace_.check_refused("predict imagenet a.png --from m/model.safetensors", name);
  }
  check_refused_everywhere("m", "wide_resnet50_2");
  for (const auto& [config, text] : std::vector<std::pair<Json, std::string>>{
           {patched(timm_config, R"({"architecture": "resnet34"})"), "depth 34"},
           {patched(timm_config, R"({"global_pool": "max"})"), "global_pool"},
           {patched(timm_config, R"({"model_args": {"act_layer": "silu"}})"), "silu"},
           {patched(timm_config, R"({"model_args": {"output_stride": 8}})"), "output_stride"},
           {patched(timm_config, R"({"label_names": ["a", "b"]})"), "classes 2"},
           {patched(timm_config, R"({"pretrained_cfg": {"std": [1, 0, 1]}})"), "std"},
           {patched(timm_config, R"({"pretrained_cfg": {"crop_pct": 0}})"), "crop_pct"},
           {patched(timm_config, R"({"pretrained_cfg": {"mean": "imagenet"}})"), "mean"},
           {patched(transformers_config, R"({"hidden_act": "gelu"})"), "gelu"},
           {patched(transformers_config, R"({"downsample_in_first_stage": true})"), "first_stage"},
           {{{"model_type", "resnet"}, {"downsample_in_bottleneck", true}}, "in_bottleneck"},
           {{{"model_type", "regnet"}}, "regnet"},
           {"text", "not a JSON object"}}) {
    write_text(millrace_ / "m/config.json", config.dump());
    millrace_.check_refused("predict imagenet a.png --from m", text);
  }
  publish({{"learning_rate", 0.1}});
  CHECK(probabilities("m") == probabilities("plain.safetensors"));
}

TEST_CASE_METHOD(OutsideWeights, "images are prepared as the config says") {
  const auto by_hand = [&](Interpolation interpolation, int height = 37, int width = 50) {
    const Image resized = resize(photo(0, 0), height, width, interpolation);
    write_text(millrace_ / "b.png",
               png(crop(resized, {(height - 32) / 2, (width - 32) / 2, 32, 32})));
    return prediction("plain.safetensors --eval-size 32 --eval-resize 32 b.png")
        .at("probabilities");
  };
  const Json bicubic = by_hand(Interpolation::bicubic);
  const Json bilinear = by_hand(Interpolation::bilinear);
  REQUIRE(bicubic != bilinear);
  publish(timm_config);
  CHECK(prediction("m a.png").at("probabilities") == bicubic);
  CHECK(prediction("m a.png --interpolation bilinear").at("probabilities") == bilinear);

  publish(patched(timm_config, R"({"pretrained_cfg": {"mean": [0.1, 0.2, 0.3], "std": [0.5]}})"));
  CHECK(description("m").at("mean") == Json{0.1, 0.2, 0.3});
  CHECK(description("m").at("deviation") == Json{0.5, 0.5, 0.5});
  CHECK(prediction("m a.png").at("probabilities") != bicubic);

  publish(patched(timm_config,
                  R"({"pretrained_cfg": {"interpolation": "lanczos", "crop_mode": "border"}})"));
  millrace_.check_refused("predict imagenet a.png --from m --eval-resize 37", "--interpolation");
  millrace_.check_refused("predict imagenet a.png --from m --interpolation bicubic",
                          "--eval-resize");
  CHECK(prediction("m a.png --interpolation bicubic --eval-resize 37").at("probabilities") ==
        bicubic);

  publish(patched(timm_config, R"({"pretrained_cfg": {"crop_mode": "squash"}})"));
  CHECK(prediction("m a.png").at("probabilities") == by_hand(Interpolation::bicubic, 37, 37));
  CHECK(prediction("m a.png --eval-resize 37").at("probabilities") == bicubic);

  publish(transformers_config, as_transformers_names_them(outside_weights()));
  const Json processor = Json::parse(R"({"size": 32, "crop_pct": 0.85, "resample": 3,
    "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]})");
  const auto process = [&](const std::string& patch) {
    write_text(millrace_ / "m/preprocessor_config.json", patched(processor, patch).dump());
  };
  process("{}");
  CHECK(prediction("m a.png").at("probabilities") == bicubic);
  // Of a border of 7, torchvision would cut 4 from the top.
  CHECK(prediction("m a.png --eval-resize 39").at("probabilities") ==
        by_hand(Interpolation::bicubic, 39, 53));
  process(R"({"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 37},
    "do_center_crop": true, "crop_size": {"height": 32, "width": 32}, "resample": 2})");
  CHECK(prediction("m a.png").at("probabilities") == bilinear);
  process(R"({"do_rescale": false, "image_mean": 51, "image_std": 255})");
  CHECK(description("m").at("mean") == Json{0.2, 0.2, 0.2});
  process(R"({"size": {"shortest_edge": 384}})");
  CHECK(description("m").at("crop_mode") == "squash");
  CHECK(description("m").at("eval_resize") == 384);
  process(R"({"do_resize": false})");
  millrace_.check_refused("predict imagenet a.png --from m", "--eval-resize");
}

TEST_CASE_METHOD(OutsideWeights, "a config's class names match folders by name or by number") {
  // The last output always wins.
  Weights weights = outside_weights();
  weights.at("fc.bias").span<float>()[2] = 1000;
  const auto check_folders = [&](const std::string& winner, const std::string& loser) {
    remove_all(millrace_ / "d");
    for (const std::string& file : {winner + "/a", winner + "/b", winner + "/c", loser + "/a"}) {
      write_text(millrace_ / ("d/" + file + ".png"), millrace_.text_of("a.png"));
    }
    CHECK(scores("m -d d --eval-size 32").at("accuracy") == 0.75);
  };
  publish(patched(transformers_config, R"({"id2label": {"0": "dog", "1": "eel", "2": "cat"}})"),
          weights);
  CHECK(prediction("m --eval-size 32 a.png").at("label") == "cat");
  check_folders("cat", "dog");
  check_folders("2", "0");
  check_folders("02", "01");
  millrace_.check_refused("eval imagenet -d photos --from m", "dog");
  write_text(millrace_ / "list.txt", "chien\nanguille\nchat\n");
  CHECK(prediction("m --eval-size 32 --classes list.txt a.png").at("label") == "chat");
  CHECK_THAT(millrace_(start_ + "m --out a").err, ContainsSubstring("for other classes"));

  publish(patched(timm_config, R"({"label_names": ["2", "0", "1"]})"), weights);
  check_folders("1", "2");
  publish(patched(transformers_config,
                  R"({"id2label": {"0": "LABEL_0", "1": "LABEL_1", "2": "LABEL_2"}})"),
          weights);
  CHECK(prediction("m --eval-size 32 a.png").at("label") == "2");
}

TEST_CASE_METHOD(OutsideWeights, "a config with ImageNet's names evaluates on synset folders") {
  Weights weights = outside_weights({.classes = 1000});
  weights.at("fc.bias").span<float>()[700] = 1000;
  Json config = transformers_config;
  std::string synsets;
  for (int i = 0; i < 1000; ++i) {
    config["id2label"][std::to_string(i)] = fmt::format("thing {}, object", i);
    synsets += fmt::format("n{:08} thing\n", 5 * i);
  }
  config["id2label"].update({{"0", "tench"}, {"999", "toilet tissue"}});
  publish(config, weights);
  for (const char* file : {"3500/a", "3500/b", "3500/c", "0005/a"}) {
    write_text(millrace_ / fmt::format("d/val/n0000{}.png", file), millrace_.text_of("a.png"));
  }
  millrace_.check_refused("eval imagenet --from m -d d", "--classes");
  write_text(millrace_ / "list.txt", synsets);
  CHECK(scores("m -d d --eval-size 32 --classes list.txt").at("accuracy") == 0.75);
  write_text(millrace_ / "d/synset_words.txt", synsets);
  CHECK(scores("m -d d --eval-size 32").at("accuracy") == 0.75);
  CHECK_THAT(millrace_("predict imagenet --eval-size 32 a.png --from m").out,
             ContainsSubstring("thing 700 (100.0%)"));
}

TEST_CASE_METHOD(OutsideWeights, "a sharded ResNet loads from a folder and from the hub") {
  publish(timm_config);
  const Json expected = probabilities("m");
  remove(millrace_ / "m/model.safetensors");
  std::map<std::string, Weights> shards;
  Json index;
  for (const auto& [name, tensor] : outside_weights()) {
    const std::string file = name < "layer3" ? "model-1.safetensors" : "model-2.safetensors";
    shards[file][name] = tensor;
    index["weight_map"][name] = file;
  }
  for (const auto& [file, weights] : shards) save("m/" + file, weights);
  write_text(millrace_ / "m/model.safetensors.index.json", index.dump());
  CHECK(probabilities("m") == expected);
  CHECK(probabilities("m/model.safetensors.index.json") == expected);

  LoopbackServer hub;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(millrace_ / "m")) {
    hub.serve("/a/b/resolve/main/" + file.filename().string(), {read_text(file)});
  }
  millrace_.environment = {"MILLRACE_OFFLINE=0", "HF_ENDPOINT=" + hub.url()};
  CHECK(probabilities("hf:a/b") == expected);
  millrace_.environment.clear();
  CHECK(probabilities("hf:a/b") == expected);
}

TEST_CASE_METHOD(OutsideWeights, "only a 404 means that a model on the hub has no config") {
  LoopbackServer hub;
  millrace_.environment = {"MILLRACE_OFFLINE=0", "HF_ENDPOINT=" + hub.url(), "MILLRACE_RETRIES=0"};
  for (const std::string model : {"bare", "busy", "other"}) {
    hub.serve("/a/" + model + "/resolve/main/model.safetensors",
              {millrace_.text_of("plain.safetensors")});
  }
  hub.serve("/a/busy/resolve/main/config.json", {.status = 429});
  hub.serve("/a/other/resolve/main/config.json", {R"({"architecture": "resnetblur18"})"});
  for (const auto& [model, cause] : {std::pair{"busy", "429"}, {"other", "resnetblur18"}}) {
    const Exit exit = millrace_(fmt::format("predict imagenet a.png --from hf:a/{}", model));
    CHECK(exit.status != 0);
    CHECK_THAT(exit.err, ContainsSubstring(cause));
    CHECK(hub.requests().back().ends_with("config.json"));
  }
  CHECK(probabilities("hf:a/bare") == probabilities("plain.safetensors"));
}

}  // namespace
}  // namespace millrace::testing
