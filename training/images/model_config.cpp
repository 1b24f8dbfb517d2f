#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/images/model_family.hpp>
#include <millrace/training/options/values.hpp>

namespace millrace::detail {
namespace {

using Numbers = std::vector<double>;

constexpr const char* only_centre_crops = "Millrace only scales an image and crops a square";

Numbers colours_in(const ConfigFile& config, const std::string& key, Numbers usual, bool divides) {
  Numbers values = config.numbers(key, std::move(usual));
  if (values.size() == 1) values.resize(3, values[0]);
  const auto is_sound = [&](double value) {
    return std::abs(value) < 1e6 && (!divides || value > 1e-6);
  };
  if (values.size() != 3 || !std::ranges::all_of(values, is_sound)) {
    config.refuse_value(key, divides ? "three numbers above 0" : "three numbers");
  }
  return values;
}

void set_normalisation(Json& input, const Numbers& mean, const Numbers& deviation) {
  input["mean"] = mean;
  input["deviation"] = deviation;
  input[configured_key] = true;
}

int checked_side(double side, const ConfigFile& config, const std::string& key) {
  if (!(side >= 1 && side <= most_side)) {
    config.refuse_value(key, fmt::format("such that a side has 1 to {} pixels", most_side));
  }
  return static_cast<int>(side);
}

void set_central_crop(Json& input, int size, const ConfigFile& config) {
  input["eval_size"] = size;
  input["eval_resize"] = checked_side(size / config.number("crop_pct", 0.875), config, "crop_pct");
}

void set_interpolation(Json& input, const std::string& name, const ConfigFile& config,
                       const std::string& key) {
  if (name == "bicubic") input["interpolation"] = name;
  if (name == "bicubic" || name == "bilinear") return;
  mark_unsupported(input, "--interpolation", config, key, "Millrace has only bilinear and bicubic");
}

/// A list of names, or an object from each output's index to its name.
std::vector<ImageClass> classes_under(const ConfigFile& config, const std::string& key) {
  const auto* names = config.find(key);
  if (names == nullptr) return {};
  const ConfigFile descriptions = config.object("label_descriptions");
  std::vector<ImageClass> classes;
  bool are_placeholders = true;
  for (std::size_t i = 0; i < names->size(); ++i) {
    const std::string index = std::to_string(i);
    const auto name =
        names->is_array() ? names->begin() + static_cast<std::ptrdiff_t>(i) : names->find(index);
    if (name == names->end() || !(name->is_string() || name->is_number_integer())) {
      config.refuse_value(key, "a name for each class from 0");
    }
    const std::string text = name->is_string() ? name->get<std::string>() : name->dump();
    classes.push_back({text, descriptions.text(text)});
    are_placeholders = are_placeholders && text == "LABEL_" + index;
  }
  return are_placeholders ? std::vector<ImageClass>{} : classes;
}

/// Values that are absent are timm's defaults.
ModelConfig read_timm_data(const ConfigFile& config) {
  ModelConfig result;
  // Older files have everything at the top.
  const bool is_nested = config.has("pretrained_cfg");
  const ConfigFile data = is_nested ? config.object("pretrained_cfg") : config;
  for (const auto& [place, key] : {std::pair{&config, "label_names"},
                                   {&data, "label_names"},
                                   {&data, "labels"},
                                   {&config, "id2label"}}) {
    if (result.classes.empty()) result.classes = classes_under(*place, key);
  }
  Json& input = result.settings;
  const bool has_size = is_nested || data.has("input_size");
  if (has_size || data.has("mean") || data.has("std")) {
    set_normalisation(input, colours_in(data, "mean", {0.485, 0.456, 0.406}, false),
                      colours_in(data, "std", {0.229, 0.224, 0.225}, true));
  }
  if (!has_size) return result;

  const Numbers size = data.numbers("input_size", {3, 224, 224});
  if (size.size() != 3 || size[0] != 3) data.refuse_value("input_size", "[3, height, width]");
  set_central_crop(input, checked_side(size[1], data, "input_size"), data);
  if (size[1] != size[2])
    mark_unsupported(input, "--eval-resize", data, "input_size", only_centre_crops);
  if (const std::string mode = data.text("crop_mode", "center"); mode == "squash") {
    input["crop_mode"] = mode;
  } else if (mode != "center") {
    mark_unsupported(input, "--eval-resize", data, "crop_mode", only_centre_crops);
  }
  set_interpolation(input, data.text("interpolation", "bicubic"), data, "interpolation");
  return result;
}

struct ProcessorSize {
  int side;
  bool is_short_side;
  bool is_square;
};

/// What one of Transformers' image processors does where its config is silent.
struct ProcessorDefaults {
  double size = 0, crop_size = 0, filter = -1;
  /// Else a `size` that is one number is the short side.
  bool number_is_square = false;
  /// It crops by a share below 384 pixels, and squashes from there on.
  bool is_convnext = false;
  Numbers mean_and_deviation;
};

ProcessorDefaults processor_defaults(const std::string& type) {
  if (type.starts_with("ConvNext")) return {384, 0, 3, false, true, {0.5}};
  if (type.starts_with("ViTImage") || type.starts_with("ViTFeature") || type == "ViT")
    return {224, 0, 2, true, false, {0.5}};
  if (type.starts_with("DeiT")) return {256, 224, 3, true, false, {0.5}};
  return {};
}

/// A number, {"shortest_edge"} or {"height", "width"}.
ProcessorSize processor_size(const ConfigFile& config, const std::string& key, double usual,
                             bool number_is_square) {
  if (const auto* value = config.find(key); value == nullptr || !value->is_object()) {
    const Numbers sides = config.numbers(key, {usual});
    return {checked_side(sides.empty() ? 0 : sides[0], config, key),
            !number_is_square && sides.size() == 1, sides.front() == sides.back()};
  }
  const ConfigFile size = config.object(key);
  const double height = size.number("height", 0);
  return {checked_side(size.number("shortest_edge", height), config, key),
          size.has("shortest_edge"), height == size.number("width", 0)};
}

void read_processor_crop(const ConfigFile& config, const ProcessorDefaults& usual, Json& input) {
  const ProcessorSize size = processor_size(config, "size", usual.size, usual.number_is_square);
  input["eval_size"] = input["eval_resize"] = size.side;
  const auto expect = [&](bool holds, const char* key) {
    if (!holds) mark_unsupported(input, "--eval-resize", config, key, only_centre_crops);
    return holds;
  };
  if (!expect(config.flag("do_resize", true), "do_resize") ||
      !expect(size.is_short_side || (size.is_square && !usual.is_convnext), "size")) {
    return;
  }
  const bool squashes = !size.is_short_side || (usual.is_convnext && size.side >= 384);
  if (squashes) {
    input["crop_mode"] = "squash";
  } else if (usual.is_convnext) {
    set_central_crop(input, size.side, config);
  }
  if (config.flag("do_center_crop", usual.crop_size > 0)) {
    const ProcessorSize crop = processor_size(config, "crop_size", usual.crop_size, true);
    input["eval_size"] = crop.side;
    expect(crop.is_square, "crop_size");
  } else {
    expect(squashes || usual.is_convnext, "do_center_crop");
  }
}

Json read_image_processor(const ConfigFile& config, const char* usual_type) {
  const ProcessorDefaults usual = processor_defaults(
      config.text("image_processor_type", config.text("feature_extractor_type", usual_type)));
  if (config.flag("do_flip_channel_order", false))
    config.refuse_value("do_flip_channel_order", "false");
  Json input{{"crop_rounds_down", !config.flag(rounded_crop_key, false)}};
  read_processor_crop(config, usual, input);
  // Pillow's numbers for its filters.
  const double filter = config.number("resample", usual.filter);
  if (filter != 2) set_interpolation(input, filter == 3 ? "bicubic" : "", config, "resample");

  Numbers mean(3, 0);
  Numbers deviation(3, 1);
  if (config.flag("do_normalize", true)) {
    mean = colours_in(config, "image_mean", usual.mean_and_deviation, false);
    deviation = colours_in(config, "image_std", usual.mean_and_deviation, true);
  }
  // Ours are of pixels from 0 to 1.
  const double white =
      255 * (config.flag("do_rescale", true) ? config.number("rescale_factor", 1.0 / 255) : 1);
  if (white < 1e-6 || white > 1e6) config.refuse_value("rescale_factor", "such as 0.00392, 1/255");
  if (std::abs(white - 1) > 1e-9) {
    for (double& value : mean) value /= white;
    for (double& value : deviation) value /= white;
  }
  set_normalisation(input, mean, deviation);
  return input;
}

}  // namespace

void mark_unsupported(Json& input, const char* flag, const ConfigFile& config,
                      const std::string& key, const char* limit) {
  input[unsupported_key][flag] = fmt::format(
      "in its {}, {}, but {}", config.path().filename().string(), config.shown(key), limit);
}

void refuse_architecture(const ConfigFile& config, const std::string& key) {
  refuse(config.path(),
         "{}, but Millrace has only the plain ResNet-18 to -152 and the plain ViT; choose one of "
         "those, such as hf:timm/resnet50.a1_in1k or hf:google/vit-base-patch16-224",
         config.shown(key));
}

std::string timm_architecture(const ConfigFile& config) {
  const std::string name = lower_case(config.text("architecture"));
  return name.substr(0, name.find('.'));
}

ModelConfig read_timm_config(const ConfigFile& config, const nlohmann::json& plain,
                             std::initializer_list<std::string_view> free,
                             std::initializer_list<std::string_view> poolings) {
  const ConfigFile arguments = config.object("model_args");
  for (const std::string& key : arguments.keys()) {
    const nlohmann::json& value = *arguments.find(key);
    const bool changes_nothing =
        key.starts_with("drop_") || key.ends_with("_drop_rate") || is_one_of(key, free) ||
        is_one_of(key, {"num_classes", "global_pool"}) || (key == "in_chans" && value == 3);
    if (!changes_nothing && (!plain.contains(key) || plain[key] != value))
      refuse_architecture(arguments, key);
  }
  for (const ConfigFile& place : {config, arguments}) {
    const std::string pooling = place.text("global_pool");
    if (!pooling.empty() && !is_one_of(pooling, poolings))
      refuse_architecture(place, "global_pool");
  }
  return read_timm_data(config);
}

ModelConfig read_transformers_config(const ConfigFile& config, const FindFile& beside,
                                     const char* usual_processor) {
  ModelConfig result{.classes = classes_under(config, "id2label")};
  if (const auto file = beside("preprocessor_config.json")) {
    result.settings = read_image_processor(ConfigFile(*file), usual_processor);
  }
  if (is_one_of(config.text("problem_type"), {"regression", "multi_label_classification"})) {
    mark_unsupported(result.settings, "--init", config, "problem_type",
                     "Millrace gives each image one class");
  }
  return result;
}

void ModelConfig::apply(const Weights& weights, Json& model) const {
  const auto expect = [&](const Json& said, const std::string& key) {
    if (model.at(key) == said) return;
    throw InputError(fmt::format(
        "they have {0} {1}, but {2} has {0} {3}; move that file away if it is another model's", key,
        model.at(key).dump(), file.string(), said.dump()));
  };
  for (const auto& [key, said] : shapes.items()) expect(said, key);
  model.update(settings);
  if (classes.empty() || !weights.contains(family->head() + ".weight")) return;
  expect(classes.size(), "classes");
  set_classes(model, classes);
}

std::optional<ModelConfig> read_model_config(const FindFile& find) {
  const auto file = find("config.json");
  if (!file) return std::nullopt;
  const ConfigFile config(*file);
  if (!config.has("architecture") && !config.has("model_type")) return std::nullopt;
  const std::string name =
      config.has("architecture") ? timm_architecture(config) : config.text("model_type");
  if (is_one_of(name, {"gpt2", "llama"})) {
    refuse(*file, "{}; use the {} app for it", config.shown("model_type"), name);
  }
  const ModelFamily& family = name.starts_with("deit_") ? vit_family() : family_named(name);
  ModelConfig result = family.read_config(config, find);
  result.file = config.path();
  result.family = &family;
  return result;
}

}  // namespace millrace::detail
