#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/images/config_file.hpp>
#include <millrace/training/images/resnet_config.hpp>
#include <millrace/training/options/values.hpp>

namespace millrace::detail {
namespace {

using Numbers = std::vector<double>;

[[noreturn]] void refuse_architecture(const ConfigFile& config, const std::string& key) {
  refuse(config.path(),
         "{}, but Millrace has only the plain ResNet-18, -34 and -50; choose one of those, such "
         "as hf:timm/resnet50.a1_in1k, or move this file away if it is another model's",
         config.shown(key));
}

void mark_unsupported(Json& input, const char* flag, const ConfigFile& config,
                      const std::string& key, const char* limit) {
  input[unsupported_key][flag] = fmt::format(
      "in its {}, {}, but {}", config.path().filename().string(), config.shown(key), limit);
}

constexpr const char* only_centre_crops = "Millrace only scales the short side and crops a square";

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

int timm_depth(const ConfigFile& config) {
  std::string name = lower_case(config.text("architecture"));
  name = name.substr(0, name.find('.'));
  std::erase(name, '-');
  for (const int depth : {18, 34, 50}) {
    const std::string plain = fmt::format("resnet{}", depth);
    // Older versions of timm put the weights' origin into the name.
    if (is_one_of(name, {plain, "tv_" + plain, "ssl_" + plain, "swsl_" + plain,
                         "gluon_" + plain + "_v1b"})) {
      return depth;
    }
  }
  refuse_architecture(config, "architecture");
}

/// Many of timm's arguments change the network and none of its tensors.
void check_timm_arguments(const ConfigFile& config) {
  const ConfigFile arguments = config.object("model_args");
  const nlohmann::json plain{{"in_chans", 3},       {"output_stride", 32},
                             {"act_layer", "relu"}, {"cardinality", 1},
                             {"base_width", 64},    {"stem_type", ""},
                             {"avg_down", false},   {"replace_stem_pool", false}};
  for (const std::string& key : arguments.keys()) {
    if (key.starts_with("drop_") ||
        is_one_of(key, {"num_classes", "zero_init_last", "global_pool"}))
      continue;
    if (!plain.contains(key) || plain[key] != *arguments.find(key))
      refuse_architecture(arguments, key);
  }
  for (const ConfigFile& place : {config, arguments}) {
    if (!is_one_of(place.text("global_pool"), {"", "avg", "fast", "fastavg"})) {
      refuse_architecture(place, "global_pool");
    }
  }
}

/// Values that are absent are timm's defaults.
ResNetConfig read_timm_config(const ConfigFile& config) {
  ResNetConfig result{config.path(), timm_depth(config)};
  check_timm_arguments(config);
  // Older files have everything at the top.
  const bool is_nested = config.has("pretrained_cfg");
  const ConfigFile data = is_nested ? config.object("pretrained_cfg") : config;
  for (const auto& [place, key] : {std::pair{&config, "label_names"},
                                   {&data, "label_names"},
                                   {&data, "labels"},
                                   {&config, "id2label"}}) {
    if (result.classes.empty()) result.classes = classes_under(*place, key);
  }
  Json& input = result.input;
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
  if (data.text("crop_mode", "center") != "center") {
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

/// A number, {"shortest_edge"} or {"height", "width"}.
ProcessorSize processor_size(const ConfigFile& config, const std::string& key, double usual) {
  if (const auto* value = config.find(key); value == nullptr || !value->is_object()) {
    return {checked_side(config.number(key, usual), config, key), true, true};
  }
  const ConfigFile size = config.object(key);
  const double height = size.number("height", 0);
  return {checked_side(size.number("shortest_edge", height), config, key),
          size.has("shortest_edge"), height == size.number("width", 0)};
}

/// ResNets come with ConvNeXt's processor, which crops by a share, and only below 384 pixels.
/// Others crop if they are told to.
void read_processor_crop(const ConfigFile& config, bool is_convnext, Json& input) {
  const ProcessorSize size = processor_size(config, "size", is_convnext ? 384 : 0);
  input["eval_size"] = input["eval_resize"] = size.side;
  const auto expect = [&](bool holds, const char* key) {
    if (!holds) mark_unsupported(input, "--eval-resize", config, key, only_centre_crops);
    return holds;
  };
  if (!expect(config.flag("do_resize", true), "do_resize") || !expect(size.is_short_side, "size"))
    return;
  if (is_convnext && !expect(size.side < 384, "size")) return;
  if (is_convnext) set_central_crop(input, size.side, config);
  if (config.flag("do_center_crop", false)) {
    const ProcessorSize crop = processor_size(config, "crop_size", 0);
    input["eval_size"] = crop.side;
    expect(crop.is_square, "crop_size");
  } else {
    expect(is_convnext, "do_center_crop");
  }
}

Json read_image_processor(const ConfigFile& config) {
  const std::string type =
      config.text("image_processor_type", config.text("feature_extractor_type", "ConvNext"));
  const bool is_convnext = type.starts_with("ConvNext");
  if (config.flag("do_flip_channel_order", false))
    config.refuse_value("do_flip_channel_order", "false");
  Json input{{"crop_rounds_down", true}};
  read_processor_crop(config, is_convnext, input);
  // Pillow's numbers for its filters.
  const double filter = config.number("resample", is_convnext ? 3 : -1);
  if (filter != 2) set_interpolation(input, filter == 3 ? "bicubic" : "", config, "resample");

  Numbers mean(3, 0);
  Numbers deviation(3, 1);
  if (config.flag("do_normalize", true)) {
    const Numbers usual = is_convnext ? Numbers{0.5} : Numbers{};
    mean = colours_in(config, "image_mean", usual, false);
    deviation = colours_in(config, "image_std", usual, true);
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

/// Values that are absent are the defaults of transformers' ResNetConfig.
ResNetConfig read_transformers_config(const ConfigFile& config, const FindFile& find) {
  const auto expect = [&](bool holds, const char* key) {
    if (!holds) refuse_architecture(config, key);
  };
  expect(config.text("model_type") == "resnet", "model_type");
  const std::string block = config.text("layer_type", "bottleneck");
  const bool is_basic = block == "basic";
  expect(is_basic || block == "bottleneck", "layer_type");
  const Numbers depths = config.numbers("depths", {3, 4, 6, 3});
  const bool is_18 = is_basic && depths == Numbers{2, 2, 2, 2};
  expect(is_18 || depths == Numbers{3, 4, 6, 3}, "depths");
  expect(config.text("hidden_act", "relu") == "relu", "hidden_act");
  expect(config.number("num_channels", 3) == 3, "num_channels");
  expect(!config.flag("downsample_in_first_stage", false), "downsample_in_first_stage");
  expect(is_basic || !config.flag("downsample_in_bottleneck", false), "downsample_in_bottleneck");

  ResNetConfig result{
      .file = config.path(), .depth = 50, .classes = classes_under(config, "id2label")};
  if (is_basic) result.depth = is_18 ? 18 : 34;
  if (const auto file = find("preprocessor_config.json")) {
    result.input = read_image_processor(ConfigFile(*file));
  }
  if (is_one_of(config.text("problem_type"), {"regression", "multi_label_classification"})) {
    mark_unsupported(result.input, "--init", config, "problem_type",
                     "Millrace gives each image one class");
  }
  return result;
}

}  // namespace

void ResNetConfig::apply(const Weights& weights, Json& model) const {
  const auto expect = [&](std::size_t said, const char* key) {
    if (model.at(key) == said) return;
    throw InputError(fmt::format(
        "they have {0} {1}, but {2} has {0} {3}; move that file away if it is another model's", key,
        model.at(key).dump(), file.string(), said));
  };
  expect(depth, "depth");
  model.update(input);
  if (classes.empty() || !weights.contains("fc.weight")) return;
  expect(classes.size(), "classes");
  set_classes(model, classes);
}

std::optional<ResNetConfig> read_resnet_config(const FindFile& find) {
  const auto file = find("config.json");
  if (!file) return std::nullopt;
  const ConfigFile config(*file);
  if (config.has("architecture")) return read_timm_config(config);
  if (config.has("model_type")) return read_transformers_config(config, find);
  return std::nullopt;
}

}  // namespace millrace::detail
