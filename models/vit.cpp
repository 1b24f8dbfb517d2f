// In shapes, N is the samples, G the patches along a side, P a patch's side, T = 1 + G * G the
// tokens, and W the width.

#include <string>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/sequence_layers.hpp>
#include <millrace/models/vit.hpp>

namespace millrace {
namespace {

constexpr double vit_deviation = 0.02;

/// Images to tokens: the class token, and one for each patch.
class PatchEmbedding {
 public:
  PatchEmbedding(Parameters& parameters, const VitOptions& options)
      : patch_(options.patch_size), grid_(options.image_size / patch_) {
    const std::int64_t width = options.width;
    const Initializer normal = normal_with(vit_deviation);
    // On a device it is [W, P, P, 3], so each row is in the order of a patch's values.
    weight_ = parameters.add("patch_embed.proj.weight", {width, 3, patch_, patch_}, normal,
                             ParameterKind::filter);
    bias_ = parameters.add("patch_embed.proj.bias", {width}, filled_with(0));
    class_token_ = parameters.add("cls_token", {1, 1, width}, normal);
    positions_ = parameters.add("pos_embed", {1, 1 + (grid_ * grid_), width}, normal);
  }

  Value operator()(Tape& tape, Value x) const {
    const std::int64_t samples = x.tensor.shape[0];
    if (x.tensor.shape != Shape{samples, grid_ * patch_, grid_ * patch_, 3}) {
      throw InputError(fmt::format("this ViT takes images [samples, {0}, {0}, 3], not {1}",
                                   grid_ * patch_, to_string(x.tensor.shape)));
    }
    x = reshape(tape, x, {-1, patch_, grid_, patch_ * 3});           // [N G, P, G, 3 P]
    x = transpose(tape, x, 1, 2);                                    // [N G, G, P, 3 P]
    x = reshape(tape, x, {-1, grid_ * grid_, patch_ * patch_ * 3});  // [N, G G, 3 P P]
    x = linear(tape, x, weight_, bias_);                             // [N, G G, W]
    const Value first = broadcast_to(tape, value_of(tape, class_token_), x.tensor.shape.with(1, 1));
    return add(tape, concatenate(tape, {first, x}, 1), value_of(tape, positions_));  // [N, T, W]
  }

 private:
  std::int64_t patch_, grid_;
  Parameter weight_, bias_, class_token_, positions_;
};

class VitBlock {
 public:
  VitBlock(Parameters& parameters, const std::string& name, const VitOptions& options)
      : heads_(options.heads),
        dropout_(options.dropout),
        attention_norm_(parameters, name + ".norm1", options.width,
                        static_cast<float>(options.epsilon)),
        attention_in_(parameters, name + ".attn.qkv", options.width, 3 * options.width,
                      {.deviation = vit_deviation, .bias = options.qkv_bias}),
        attention_out_(parameters, name + ".attn.proj", options.width, options.width,
                       {.deviation = vit_deviation}),
        mlp_norm_(parameters, name + ".norm2", options.width, static_cast<float>(options.epsilon)),
        mlp_in_(parameters, name + ".mlp.fc1", options.width, options.mlp_width,
                {.deviation = vit_deviation}),
        mlp_out_(parameters, name + ".mlp.fc2", options.mlp_width, options.width,
                 {.deviation = vit_deviation}) {}

  /// Adds the last block's `branch` and its own attention to `trunk`, and returns its MLP's branch.
  /// With `class_token_only`, both leave as [N, 1, W].
  Branch operator()(Tape& tape, Value& trunk, Branch branch, bool class_token_only = false) const {
    Value x = attention_norm_.after_adding(tape, trunk, std::exchange(branch, {}));  // [N, T, W]
    x = attention_in_(tape, x);                                                      // [N, T, 3 W]
    x = attention(tape, x, {.heads = heads_});                                       // [N, T, W]
    if (class_token_only) {
      trunk = slice(tape, trunk, 1, 0, 1);
      x = slice(tape, x, 1, 0, 1);
    }
    x = mlp_norm_.after_adding(tape, trunk, attention_out_.branch(tape, x, dropout_));
    return mlp_in_.through_gelu(tape, x, mlp_out_, dropout_, ops::Gelu::exact);
  }

 private:
  int heads_;
  float dropout_;
  LayerNorm attention_norm_;
  Projection attention_in_, attention_out_;
  LayerNorm mlp_norm_;
  Projection mlp_in_, mlp_out_;
};

}  // namespace

Model vit(const VitOptions& options) {
  options.check();
  Model model;
  const PatchEmbedding embedding(model.parameters, options);
  std::vector<VitBlock> blocks;
  blocks.reserve(options.layers);
  for (int layer = 0; layer < options.layers; ++layer) {
    blocks.emplace_back(model.parameters, "blocks." + std::to_string(layer), options);
  }
  const LayerNorm norm(model.parameters, "norm", options.width,
                       static_cast<float>(options.epsilon));
  const Projection head(model.parameters, "head", options.width, options.classes,
                        {.deviation = vit_deviation});

  model.forward = [=](Tape& tape, const Value& images) {
    Value trunk = embedding(tape, normalize_images(tape, images, options.input));  // [N, T, W]
    trunk = dropout(tape, trunk, options.dropout);
    Branch branch = run_blocks(tape, trunk, options.layers - 1, options.recompute,
                               [blocks](Tape& on, int layer, Value& x, Branch last) {
                                 return blocks[layer](on, x, std::move(last));
                               });
    // The head reads the class token alone, and after the last attention no other can reach it.
    branch = blocks.back()(tape, trunk, std::move(branch), true);
    return head(tape, flatten(tape, norm.after_adding(tape, trunk, branch)));  // [N, classes]
  };
  return model;
}

}  // namespace millrace
