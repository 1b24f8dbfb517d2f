#include <array>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/training/images/model_family.hpp>
#include <millrace/training/images/tensor_names.hpp>
#include <millrace/training/images/vit_folder.hpp>
#include <millrace/training/options/values.hpp>

namespace millrace::detail {
namespace {

struct VitConfigKey {
  const char *ours, *theirs;
  int usual;
};

/// The sizes in Transformers' ViTConfig.
constexpr std::array<VitConfigKey, 6> vit_config_keys{{{"layers", "num_hidden_layers", 12},
                                                       {"heads", "num_attention_heads", 12},
                                                       {"width", "hidden_size", 768},
                                                       {"mlp_width", "intermediate_size", 3072},
                                                       {"patch_size", "patch_size", 16},
                                                       {"image_size", "image_size", 224}}};

/// A side may be given as a pair.
int size_under(const ConfigFile& config, const char* key, int usual) {
  const std::vector<double> sides = config.numbers(key, {static_cast<double>(usual)});
  if (sides.empty() || sides.size() > 2 || sides.front() != sides.back())
    refuse_architecture(config, key);
  if (!(sides[0] >= 1 && sides[0] <= 1e6) || sides[0] != std::floor(sides[0]))
    config.refuse_value(key, "a whole number from 1 to a million");
  return static_cast<int>(sides[0]);
}

/// timm gives the network images of "input_size", even if it was built for another.
void settle_timm_size(const ConfigFile& config, std::string_view size_in_name,
                      ModelConfig& result) {
  const ConfigFile arguments = config.object("model_args");
  const ConfigFile data = config.has("pretrained_cfg") ? config.object("pretrained_cfg") : config;
  const bool is_dynamic = arguments.flag("dynamic_img_size", false);
  const int input = result.settings.at("eval_size");
  const bool follows_input = !is_dynamic || data.flag("fixed_input_size", false);
  const int built =
      size_under(arguments, "img_size",
                 follows_input ? input : static_cast<int>(whole_number(size_in_name).value_or(0)));
  if (built == input) return;
  set_eval_size(result.settings, built);
  if (!is_dynamic) return;  // it takes no other size
  const std::string limit = fmt::format(
      "the position embedding is for {} pixels, and Millrace does not resize it as timm's "
      "dynamic_img_size does",
      built);
  mark_unsupported(result.settings, "--eval-size", data, "input_size", limit.c_str());
}

/// Such as vit_base_patch16_224. Any other word in a name stands for another network.
ModelConfig read_timm_vit(const ConfigFile& config) {
  const Words words = split(timm_architecture(config), '_');
  const nlohmann::json heads{{"tiny", 3}, {"small", 6}, {"base", 12}, {"large", 16}, {"huge", 16}};
  bool is_plain = words.size() >= 4 && heads.contains(words[1]) && words[2].starts_with("patch") &&
                  whole_number(words[3]);
  // Older versions of timm put the weights' origin into the name.
  for (std::size_t i = 4; i < words.size(); ++i)
    is_plain = is_plain && is_one_of(words[i], {"in21k", "dino", "sam", "miil"});
  if (!is_plain) refuse_architecture(config, "architecture");

  const nlohmann::json plain{{"act_layer", "gelu"}, {"class_token", true},     {"reg_tokens", 0},
                             {"pre_norm", false},   {"no_embed_class", false}, {"qk_norm", false},
                             {"fc_norm", false},    {"pos_embed", "learn"}};
  ModelConfig result =
      read_timm_config(config, plain,
                       {"img_size", "patch_size", "embed_dim", "depth", "num_heads", "mlp_ratio",
                        "qkv_bias", "dynamic_img_size", "weight_init", "fix_init"},
                       {"token"});
  const ConfigFile arguments = config.object("model_args");
  const int usual_heads = heads.at(words[1]);
  result.settings["heads"] = size_under(arguments, "num_heads", usual_heads);
  result.settings["epsilon"] = 1e-6;
  result.shapes["width"] =
      size_under(arguments, "embed_dim", (words[1] == "huge" ? 80 : 64) * usual_heads);
  if (result.settings.contains("eval_size")) settle_timm_size(config, words[3], result);
  return result;
}

ModelConfig read_transformers_vit(const ConfigFile& config, const FindFile& beside) {
  const auto expect = [&](bool holds, const char* key) {
    if (!holds) refuse_architecture(config, key);
  };
  expect(config.text("model_type") == "vit", "model_type");
  expect(is_one_of(config.text("hidden_act", "gelu"), {"gelu", "gelu_python"}), "hidden_act");
  expect(config.number("num_channels", 3) == 3, "num_channels");
  expect(config.object("pruned_heads").keys().empty(), "pruned_heads");
  expect(!config.has("auto_map"), "auto_map");

  ModelConfig result = read_transformers_config(config, beside, "ViT");
  Json& shapes = result.shapes;
  for (const auto& [ours, theirs, usual] : vit_config_keys)
    shapes[ours] = size_under(config, theirs, usual);
  if (shapes["image_size"].get<int>() % shapes["patch_size"].get<int>() != 0) {
    refuse(config.path(),
           "{} and {}, but Millrace computes only a ViT whose patches fill the image; choose such "
           "a one",
           config.shown("image_size"), config.shown("patch_size"));
  }
  shapes["qkv_bias"] = config.flag("qkv_bias", true);
  const double head_size = shapes["width"].get<double>() / shapes["heads"].get<double>();
  expect(config.number("head_dim", head_size) == head_size, "head_dim");
  result.settings["heads"] = shapes["heads"];
  shapes.erase("heads");
  result.settings["epsilon"] = config.number("layer_norm_eps", 1e-12);
  if (result.settings.contains(configured_key)) return result;

  result.settings.update({{"mean", {0.5, 0.5, 0.5}},
                          {"deviation", {0.5, 0.5, 0.5}},
                          {"eval_size", shapes["image_size"]},
                          {"eval_resize", shapes["image_size"]},
                          {"crop_mode", "squash"},
                          {configured_key, true}});
  result.assumed = fmt::format(
      "There is no preprocessor_config.json beside {}, so images are prepared as ViTImageProcessor "
      "does by default: squashed to a square, with a mean and a deviation of 0.5.",
      config.path().string());
  return result;
}

// `save_pretrained` sorts its keys, so the first of these tell an export's files from its own.

Json transformers_vit_config(const Json& model, bool has_head) {
  Json config{
      {"model_type", "vit"},
      {"architectures", Json::array({has_head ? "ViTForImageClassification" : "ViTModel"})}};
  for (const VitConfigKey& key : vit_config_keys) config[key.theirs] = model.at(key.ours);
  config.update({{"num_channels", 3},
                 {"hidden_act", "gelu"},
                 {"layer_norm_eps", model.at("epsilon")},
                 {"qkv_bias", model.at("qkv_bias")}});
  if (!has_head) return config;
  for (int index = 0; const auto& [name, description] : classes_of(model)) {
    const std::string label = model.contains("class_names") ? name : "LABEL_" + name;
    config["id2label"][std::to_string(index)] = label;
    config["label2id"][label] = index++;
    if (!description.empty() && description != name)
      config["label_descriptions"][label] = description;
  }
  return config;
}

/// In Transformers 4, ViT's own processor cannot crop. BiT's is the same otherwise.
Json transformers_vit_processor(const Json& model) {
  const Json &size = model.at("eval_size"), &resize = model.at("eval_resize");
  const bool squashes = model.value("crop_mode", "") == "squash";
  const bool crops = !squashes || size != resize;
  Json processor{{"image_processor_type", crops ? "BitImageProcessor" : "ViTImageProcessor"},
                 {"do_convert_rgb", true},
                 {"do_resize", true},
                 {"size", squashes ? Json{{"height", resize}, {"width", resize}}
                                   : Json{{"shortest_edge", resize}}},
                 {"resample", model.value("interpolation", "") == "bicubic" ? 3 : 2},
                 {"do_rescale", true},
                 {"rescale_factor", 1.0 / 255},
                 {"do_normalize", true},
                 {"image_mean", model.at("mean")},
                 {"image_std", model.at("deviation")}};
  if (crops) {
    processor.update(
        {{"do_center_crop", true}, {"crop_size", {{"height", size}, {"width", size}}}});
    if (!model.value("crop_rounds_down", false)) processor[rounded_crop_key] = true;
  }
  return processor;
}

}  // namespace

ModelConfig read_vit_config(const ConfigFile& config, const FindFile& beside) {
  return config.has("architecture") ? read_timm_vit(config) : read_transformers_vit(config, beside);
}

void write_vit_folder(const SavedModel& saved, const std::filesystem::path& folder) {
  const Json& model = saved.about.model;
  const auto refuse_folder = [&](bool is_so, const char* reason) {
    if (!is_so) return;
    throw InputError(
        fmt::format("{} {}; name a .safetensors file with --to", saved.file.string(), reason));
  };
  refuse_folder(saved.about.needs_plugin, "needs its plug-in, so it is no ViT for Hugging Face");
  refuse_folder(!model.contains("heads"), "has no config.json to tell the number of its heads");
  refuse_folder(model.contains(unsupported_key), "has a config that Millrace cannot write again");
  if (folder.empty()) throw InputError("--to must name the folder to write");
  if (std::error_code missing;
      std::filesystem::equivalent(saved.file, folder / "model.safetensors", missing)) {
    throw InputError("--from and --to are the same folder; choose another for --to");
  }

  const IsOurs are_our_weights = [](std::string_view start) {
    return start.find(R"({"__metadata__":{"format":"pt","writer":"millrace"})") == 8;
  };
  for (const auto& [name, is_ours] :
       {std::pair{"config.json",
                  starting_with("{\n  \"model_type\": \"vit\",\n  \"architectures\"")},
        {"preprocessor_config.json", starting_with("{\n  \"image_processor_type\": \"")},
        {"model.safetensors", are_our_weights}}) {
    check_replaceable(folder / name, is_ours,
                      "from an export of a ViT, and this one would write over it",
                      "name another folder with --to");
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw InputError("cannot make the folder " + folder.string() + ": " + error.message());

  const Weights& weights = saved.state.weights;
  write_safetensors(folder / "model.safetensors",
                    {.weights = with_transformers_names(weights),
                     .metadata = {{"format", "pt"}, {"writer", "millrace"}}});
  write_text_file(folder / "config.json",
                  transformers_vit_config(model, weights.contains("head.weight")).dump(2) + "\n");
  const Json processor = transformers_vit_processor(model);
  write_text_file(folder / "preprocessor_config.json", processor.dump(2) + "\n");
  notice(
      fmt::format("Wrote {} and its image processor to {}.", saved.file.string(), folder.string()));
  if (processor.contains(rounded_crop_key)) {
    notice(
        "The model's central crop is timm's. Millrace keeps it, but that of Transformers may lie a "
        "pixel up or to the left.");
  }
  if (model.contains("background") || model.contains("pixel_range"))
    notice("An image processor has no --background or --pixel-range, so the export lacks them.");
}

}  // namespace millrace::detail
