// A ViT's description has "family", and the sizes, "epsilon" and "qkv_bias" of `VitOptions`. Its
// "image_size" is that of the position embedding. Weights that came with no config lack "heads".

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/vit.hpp>
#include <millrace/training/images/model_family.hpp>
#include <millrace/training/images/tensor_names.hpp>
#include <millrace/training/images/vit_folder.hpp>

namespace millrace::detail {
namespace {

VitOptions vit_options_of(const Json& model) {
  return {.layers = model.at("layers"),
          .heads = model.value("heads", 1),
          .width = model.at("width"),
          .mlp_width = model.at("mlp_width"),
          .classes = model.value("classes", 1),
          .image_size = model.at("image_size"),
          .patch_size = model.at("patch_size"),
          .epsilon = model.value("epsilon", VitOptions{}.epsilon),
          .qkv_bias = model.at("qkv_bias")};
}

Json described_vit(const VitOptions& vit) {
  vit.check();
  return {{"family", "vit"},
          {"layers", vit.layers},
          {"heads", vit.heads},
          {"width", vit.width},
          {"mlp_width", vit.mlp_width},
          {"image_size", vit.image_size},
          {"patch_size", vit.patch_size},
          {"epsilon", vit.epsilon},
          {"qkv_bias", vit.qkv_bias}};
}

[[noreturn]] void refuse_unknown_heads(const Json& model) {
  throw InputError(fmt::format(
      "these weights have no config.json, and tensors cannot tell a ViT's number of heads; pass "
      "--heads, which is usually {} for a width of {}",
      std::max(model.at("width").get<int>() / 64, 1), model.at("width").dump()));
}

void expect_heads(const SavedModel& saved, std::int64_t heads) {
  const std::int64_t own = saved.about.model.value("heads", heads);
  if (own == heads) return;
  throw InputError(fmt::format("{} was trained with {} heads, not {}; try --heads {}",
                               saved.file.string(), own, heads, own));
}

void refuse_stem_pool(const TrainOptions& options) {
  if (options.images.stem_pool) throw InputError("--stem-pool is for a ResNet, and this is a ViT");
}

/// The tensors of ViTs that Millrace does not compute.
void refuse_variants(const Weights& weights) {
  for (const auto& [name, tensor] : weights) {
    for (const auto& [part, variant] : {std::pair{".ls1.", "layer scale"},
                                        {".gamma_1", "layer scale"},
                                        {".layer_scale", "layer scale"},
                                        {"reg_token", "registers"},
                                        {"register_tokens", "registers"},
                                        {"dist_token", "a distillation token"},
                                        {"distillation_token", "a distillation token"},
                                        {"fc_norm.", "average pooling"},
                                        {"attn_pool.", "attention pooling"},
                                        {"norm_pre.", "a norm before its blocks"},
                                        {".q_norm.", "normalised queries and keys"},
                                        {"relative_position", "relative positions"}}) {
      if (name.find(part) == std::string::npos) continue;
      throw InputError(fmt::format(
          "'{}' is of a ViT with {}, which Millrace does not compute; choose a plain one, such as "
          "hf:google/vit-base-patch16-224",
          name, variant));
    }
  }
}

/// Returns a line for the user, if there was anything to do.
std::string fit_positions(Weights& weights, const Json& from, std::int64_t image_size) {
  VitOptions wanted = vit_options_of(from);
  const std::int64_t grid = wanted.image_size / wanted.patch_size;
  const auto positions = weights.find("pos_embed");
  if (positions == weights.end() || wanted.image_size == image_size) return "";
  wanted.image_size = image_size;
  wanted.check();
  positions->second = resize_positions(positions->second, image_size / wanted.patch_size);
  return fmt::format("\n  The position embedding was resized from {0}x{0} patches to {1}x{1}.",
                     grid, image_size / wanted.patch_size);
}

class VitFamily final : public ModelFamily {
 public:
  std::string head() const override { return "head"; }
  std::string name_of(const Json& model) const override {
    for (const std::string size : {"tiny", "small", "base"}) {
      if (model.at("width") <= vit_size(size).width) return "vit-" + size;
    }
    return "vit-large";
  }

  void complete(TrainOptions& options, const Json& saved, bool /*small_images*/) const override {
    refuse_stem_pool(options);
    ImageOptions& images = options.images;
    const auto is_given = [&](const char* key) { return options.given.contains(key); };
    if (!saved.is_null()) {
      if (!saved.contains("heads") && !is_given("heads") && !is_given("model"))
        refuse_unknown_heads(saved);
      if (!is_given("model")) options.model = name_of(saved);
      images.saved_model = std::make_shared<const ModelDescription>(described(saved));
    }
    if (is_given("image-size") && is_given("eval-size") && images.image_size != images.eval_size) {
      throw InputError(
          "a ViT has a position embedding for one image size, so --image-size and --eval-size "
          "must be the same");
    }
    if (is_given("image-size") || !images.eval_size) images.eval_size = images.image_size;
    images.image_size = images.eval_size;
  }

  Json describe(const TrainOptions& options, bool /*small_images*/) const override {
    const ImageOptions& images = options.images;
    const VitOptions named = vit_size(options.model.substr(std::string_view("vit-").size()));
    VitOptions vit = named;
    const std::int64_t size = images.eval_size.value_or(vit.image_size);
    vit.patch_size = size < 64 ? 4 : size < 128 ? 8 : 16;
    if (images.saved_model) {
      const Json& saved = json_of(*images.saved_model);
      vit = vit_options_of(saved);
      const bool is_that_model = options.model == name_of(saved);
      if (!is_that_model || !saved.contains("heads")) vit.heads = named.heads;
      if (!is_that_model) vit.layers = named.layers;
      if (!is_that_model && !options.width) vit.width = named.width;
    }
    vit.image_size = size;
    vit.patch_size = images.patch_size.value_or(vit.patch_size);
    vit.layers = static_cast<int>(options.language.layers.value_or(vit.layers));
    vit.heads = static_cast<int>(options.language.heads.value_or(vit.heads));
    vit.width = options.width.value_or(vit.width);
    if (!images.saved_model) vit.mlp_width = 4 * vit.width;
    Json model = described_vit(vit);
    model["crop_rounds_down"] = true;  // as the image processor of its export
    return model;
  }

  Model build(const Json& model, const TrainOptions& options) const override {
    VitOptions network = vit_options_of(model);
    network.dropout = static_cast<float>(options.dropout);
    network.recompute = options.language.recompute;
    network.input = input_of(model, options);
    return vit(network);
  }

  Objective objective(const Run& run) const override {
    return {.model = build(json_of(run.model()), run.options()),
            .groups = {
                {.patterns = {"*.bias", "*norm*", "cls_token", "pos_embed"}, .weight_decay = 0.0}}};
  }

  ModelConfig read_config(const ConfigFile& config, const FindFile& beside) const override {
    return read_vit_config(config, beside);
  }

  Weights with_own_names(const Weights& weights) const override {
    refuse_variants(weights);
    return with_timm_names(weights);
  }

  void describe_weights(const Weights& weights, Json& model) const override {
    const auto shape_of = [&](const char* name, int rank) {
      if (const Shape* shape = shape_in(weights, name, rank)) return *shape;
      throw InputError(fmt::format(
          "'{}' is missing or has not {} axes, so this is not a plain ViT as timm, transformers or "
          "torchvision saves one",
          name, rank));
    };
    const Shape patches = shape_of("patch_embed.proj.weight", 4);
    const std::int64_t tokens = shape_of("pos_embed", 3)[1];
    const std::int64_t grid = std::llround(std::sqrt(tokens));
    if (tokens != 1 + (grid * grid)) {
      throw InputError(fmt::format(
          "'pos_embed' has {} rows, not one for the class token and one for each patch of a square "
          "image; choose a plain ViT",
          tokens));
    }
    VitOptions vit{.layers = 1,
                   .heads = 1,
                   .width = patches[0],
                   .mlp_width = shape_of("blocks.0.mlp.fc1.weight", 2)[0],
                   .image_size = grid * patches[2],
                   .patch_size = patches[2],
                   .qkv_bias = weights.contains("blocks.0.attn.qkv.bias")};
    while (weights.contains(fmt::format("blocks.{}.norm1.weight", vit.layers))) ++vit.layers;
    model.update(described_vit(vit));
    model.erase("heads");
    set_eval_size(model, vit.image_size);
  }

  bool is_for_small_images(const Json& model) const override { return model.at("image_size") < 64; }

  std::string adapt(const SavedModel& saved, const Json& model, Weights& weights,
                    std::vector<std::string>& /*replaceable*/) const override {
    const Json& theirs = saved.about.model;
    // Tensors that do not fit get a message of their own.
    if (theirs.at("width") != model.at("width") ||
        theirs.at("patch_size") != model.at("patch_size"))
      return "";
    expect_heads(saved, model.at("heads"));
    return fit_positions(weights, theirs, model.at("image_size"));
  }

  void amend(SavedModel& saved, const TrainOptions& options) const override {
    refuse_stem_pool(options);
    Json& model = saved.about.model;
    if (const auto heads = options.language.heads) {
      expect_heads(saved, *heads);
      model["heads"] = *heads;
    }
    if (!model.contains("heads")) refuse_unknown_heads(model);
    fit_positions(saved.state.weights, model, model.at("eval_size"));
    model["image_size"] = model.at("eval_size").get<std::int64_t>();
  }

  bool export_folder(const SavedModel& saved, const std::filesystem::path& folder) const override {
    write_vit_folder(saved, folder);
    return true;
  }
};

}  // namespace

const ModelFamily& vit_family() {
  static const VitFamily family;
  return family;
}

}  // namespace millrace::detail
