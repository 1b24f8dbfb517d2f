// A ResNet's description has "depth", "width", "small_stem", and "stem_pool" unless that is true.

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/models/resnet.hpp>
#include <millrace/training/image_models.hpp>
#include <millrace/training/images/model_family.hpp>
#include <millrace/training/images/tensor_names.hpp>

namespace millrace::detail {
namespace {

/// A max-pool has no tensors, and networks with a 3x3 stem are trained with and without it.
void expect_known_stem(const SavedModel& saved, bool is_given) {
  if (is_given || !saved.is_from_outside() || saved.about.model.at("small_stem") == false) return;
  throw InputError(saved.file.string() +
                   " has a 3x3 stem, and weights cannot tell whether a max-pool follows it; pass "
                   "--stem-pool no if it was removed, as is usual for CIFAR, or --stem-pool yes");
}

int timm_depth(const ConfigFile& config) {
  std::string name = timm_architecture(config);
  std::erase(name, '-');
  for (const int depth : {18, 34, 50, 101, 152}) {
    const std::string plain = fmt::format("resnet{}", depth);
    // Older versions of timm put the weights' origin into the name.
    if (is_one_of(name, {plain, "tv_" + plain, "ssl_" + plain, "swsl_" + plain,
                         "gluon_" + plain + "_v1b"})) {
      return depth;
    }
  }
  refuse_architecture(config, "architecture");
}

/// Values that are absent are the defaults of Transformers' ResNetConfig.
int transformers_depth(const ConfigFile& config) {
  const auto expect = [&](bool holds, const char* key) {
    if (!holds) refuse_architecture(config, key);
  };
  expect(config.text("model_type") == "resnet", "model_type");
  const std::string block = config.text("layer_type", "bottleneck");
  const bool is_basic = block == "basic";
  expect(is_basic || block == "bottleneck", "layer_type");
  expect(config.text("hidden_act", "relu") == "relu", "hidden_act");
  expect(config.number("num_channels", 3) == 3, "num_channels");
  expect(!config.flag("downsample_in_first_stage", false), "downsample_in_first_stage");
  expect(is_basic || !config.flag("downsample_in_bottleneck", false), "downsample_in_bottleneck");
  const std::vector<double> stages = config.numbers("depths", {3, 4, 6, 3});
  for (const int depth : is_basic ? std::vector{18, 34} : std::vector{50, 101, 152}) {
    if (std::ranges::equal(stages, resnet_stages(depth))) return depth;
  }
  refuse_architecture(config, "depths");
}

class ResNetFamily final : public ModelFamily {
 public:
  std::string head() const override { return "fc"; }
  std::string name_of(const Json& model) const override {
    return "resnet" + model.at("depth").dump();
  }

  void complete(TrainOptions& options, const Json& saved, bool small_images) const override {
    // `graph` reads no weights, and they may be a ViT's.
    if (options.init.empty() || !saved.is_null()) refuse_vit_options(options);
    if (saved.is_null()) return;
    ImageOptions& images = options.images;
    if (options.recipe == finetune_recipe_name) {
      if (!options.given.contains("model")) options.model = name_of(saved);
      if (!options.width) options.width = saved.at("width");
      images.small_stem = saved.at("small_stem");
    }
    // A stem that was trained without a max-pool stays so.
    if (!images.stem_pool && !saved.value("stem_pool", true) &&
        saved.at("small_stem") == images.small_stem.value_or(small_images)) {
      images.stem_pool = "no";
    }
  }

  Json describe(const TrainOptions& options, bool small_images) const override {
    const ImageOptions& images = options.images;
    Json model{{"depth", std::stoi(options.model.substr(std::string_view("resnet").size()))},
               {"width", options.width.value_or(ResNetOptions{}.width)},
               {"small_stem", images.small_stem.value_or(small_images)}};
    if (images.stem_pool == "no") model["stem_pool"] = false;
    // `adapt` needs to know that the user has settled it.
    if (images.stem_pool == "yes" && !options.init.empty() &&
        options.reading != ReadingRules::version_1) {
      model["stem_pool"] = true;
    }
    return model;
  }

  Model build(const Json& model, const TrainOptions& options) const override {
    return resnet({.depth = model.at("depth"),
                   .classes = model.at("classes"),
                   .small_stem = model.at("small_stem"),
                   .width = model.at("width"),
                   .dropout = static_cast<float>(options.dropout),
                   .input = input_of(model, options),
                   .stem_pool = model.value("stem_pool", true)});
  }

  ModelConfig read_config(const ConfigFile& config, const FindFile& beside) const override {
    const bool is_timm = config.has("architecture");
    const int depth = is_timm ? timm_depth(config) : transformers_depth(config);
    const nlohmann::json plain{{"output_stride", 32},       {"act_layer", "relu"},
                               {"cardinality", 1},          {"base_width", 64},
                               {"stem_type", ""},           {"avg_down", false},
                               {"replace_stem_pool", false}};
    ModelConfig result =
        is_timm ? read_timm_config(config, plain, {"zero_init_last"}, {"avg", "fast", "fastavg"})
                : read_transformers_config(config, beside, "ConvNext");
    result.shapes["depth"] = depth;
    return result;
  }

  Weights with_own_names(const Weights& weights) const override {
    return with_torchvision_names(weights);
  }

  void describe_weights(const Weights& weights, Json& model) const override {
    const Shape* stem = shape_in(weights, "conv1.weight", 4);
    if (stem == nullptr) {
      throw InputError(
          "conv1.weight is missing or is no convolution's, so this is not a ResNet or a ViT as "
          "torchvision, timm or transformers saves one");
    }
    model["depth"] = 18;
    for (const auto& [depth, telling] : {std::pair{34, "layer1.2.conv1.weight"},
                                         {50, "layer1.0.conv3.weight"},
                                         {101, "layer3.22.conv3.weight"},
                                         {152, "layer3.35.conv3.weight"}}) {
      if (weights.contains(telling)) model["depth"] = depth;
    }
    model["width"] = (*stem)[0];
    model["small_stem"] = (*stem)[2] == 3;
  }

  bool is_for_small_images(const Json& model) const override { return model.at("small_stem"); }

  std::string adapt(const SavedModel& saved, const Json& model, Weights& /*weights*/,
                    std::vector<std::string>& replaceable) const override {
    expect_known_stem(saved, model.contains("stem_pool"));
    const Json& theirs = saved.about.model;
    if (theirs.at("small_stem") != model.at("small_stem")) replaceable.emplace_back("conv1.weight");
    if (theirs.value("stem_pool", true) || !model.value("stem_pool", true)) return "";
    return "\n  They were trained with no max-pool after the stem; see --stem-pool.";
  }

  void amend(SavedModel& saved, const TrainOptions& options) const override {
    refuse_vit_options(options);
    const std::optional<std::string>& stem_pool = options.images.stem_pool;
    expect_known_stem(saved, stem_pool.has_value());
    Json& model = saved.about.model;
    const bool has_pool = model.value("stem_pool", true);
    if (!stem_pool || (stem_pool == "yes") == has_pool) return;
    if (!saved.is_from_outside()) {
      throw InputError(fmt::format("{} was trained with --stem-pool {}; leave the option out",
                                   saved.file.string(), has_pool ? "yes" : "no"));
    }
    model["stem_pool"] = !has_pool;
  }
};

}  // namespace

const ModelFamily& resnet_family() {
  static const ResNetFamily family;
  return family;
}

}  // namespace millrace::detail
