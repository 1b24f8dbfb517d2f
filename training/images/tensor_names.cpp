#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/images/tensor_names.hpp>

namespace millrace::detail {
namespace {

/// A name, cut at its dots.
using NameParts = std::vector<std::string>;

NameParts parts_of_name(std::string_view name) {
  NameParts parts(1);
  for (const char letter : name) {
    if (letter == '.') {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  std::erase(parts, "_orig_mod");  // torch.compile may wrap any part of a model
  return parts;
}

std::string name_from_parts(const NameParts& parts) {
  std::string name;
  for (const std::string& part : parts) name += "." + part;
  return name.erase(0, 1);
}

/// The module that holds the stem, from the shortest name that ends as one of `stems`.
NameParts backbone_prefix(const Weights& weights, std::initializer_list<NameParts> stems) {
  std::optional<NameParts> shortest;
  for (const auto& [name, tensor] : weights) {
    const NameParts parts = parts_of_name(name);
    for (const NameParts& stem : stems) {
      if (parts.size() < stem.size() || !std::equal(stem.rbegin(), stem.rend(), parts.rbegin())) {
        continue;
      }
      NameParts prefix(parts.begin(), parts.end() - std::ssize(stem));
      const bool is_block = prefix.size() > 1 &&
                            is_one_of(prefix.end()[-2], {"layer1", "layer2", "layer3", "layer4"});
      if (!is_block && (!shortest || prefix.size() < shortest->size())) shortest = prefix;
    }
  }
  return shortest.value_or(NameParts{});
}

/// From "0" to "1"; anything but a digit stays.
std::string counted_from_one(const std::string& index) {
  const bool is_digit = index.size() == 1 && index[0] >= '0' && index[0] <= '9';
  return is_digit ? std::to_string(index[0] - '0' + 1) : index;
}

NameParts from_transformers(const NameParts& parts) {
  if (parts.size() < 4) return parts;
  const std::string& layer = parts.end()[-2];
  if (layer != "convolution" && layer != "normalization") return parts;
  const bool is_norm = layer == "normalization";
  const std::string kind = is_norm ? "bn" : "conv";
  if (parts.size() == 4 && parts[0] == "embedder" && parts[1] == "embedder") {
    return {kind + "1", parts.back()};
  }
  // encoder.stages.S.layers.B.shortcut.LAYER.TENSOR, or layer.N in place of shortcut
  if (parts.size() < 8 || parts[0] != "encoder" || parts[1] != "stages" || parts[3] != "layers") {
    return parts;
  }
  const std::string stage = "layer" + counted_from_one(parts[2]);
  if (parts.size() == 8 && parts[5] == "shortcut") {
    return {stage, parts[4], "downsample", is_norm ? "1" : "0", parts.back()};
  }
  if (parts.size() == 9 && parts[5] == "layer") {
    return {stage, parts[4], kind + counted_from_one(parts[6]), parts.back()};
  }
  return parts;
}

std::string torchvision_name(NameParts parts) {
  parts = from_transformers(parts);
  if (parts.size() == 5 && parts[2] == "shortcut") parts[2] = "downsample";
  return name_from_parts(parts);
}

/// Layers with no tensors, such as dropout, give the linear layer a number: fc.1.weight.
void name_the_head(Weights& weights, const std::string& head) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : weights) {
    if (is_of_head(name)) names.push_back(name);
  }
  if (names.size() != 2 || !names[0].ends_with(".bias")) return;
  const std::string layer = names[0].substr(0, names[0].rfind('.'));
  if (names[1] != layer + ".weight" || weights.at(names[1]).shape.rank() != 2) return;
  for (const std::string& name : names) {
    auto node = weights.extract(name);
    node.key() = head + name.substr(layer.size());
    weights.insert(std::move(node));
  }
}

/// `rename` gets a name without wrappers and `prefix`, and returns an empty one to drop it.
Weights renamed_tensors(const Weights& weights, const NameParts& prefix,
                        std::string (*rename)(NameParts), const std::string& head) {
  Weights renamed;
  for (const auto& [name, tensor] : weights) {
    // Converting a whole state dict to half precision makes its counters real.
    if (name.ends_with(".num_batches_tracked")) continue;
    NameParts parts = parts_of_name(name);
    // A head may lie beside the backbone, under only a part of its prefix.
    parts.erase(parts.begin(), std::ranges::mismatch(parts, prefix).in1);
    const std::string usual = rename(std::move(parts));
    if (!usual.empty() && !renamed.emplace(usual, tensor).second) {
      throw InputError(fmt::format(
          "the weights have '{}' twice, under different names; save one copy of the model", usual));
    }
  }
  name_the_head(renamed, head);
  return renamed;
}

/// A part of a ViT's name in timm, and in Transformers 4, Transformers 5 and torchvision. They
/// apply in this order.
struct VitPart {
  std::string_view timm;
  std::array<std::string_view, 3> others;
};

constexpr std::array<VitPart, 17> vit_parts{
    {{"^cls_token", {"^embeddings.cls_token", "", "^class_token"}},
     {"^pos_embed", {"^embeddings.position_embeddings", "", "^encoder.pos_embedding"}},
     {"^patch_embed.proj.", {"^embeddings.patch_embeddings.projection.", "", "^conv_proj."}},
     {"^blocks.", {"^encoder.layer.", "^layers.", "^encoder.layers.encoder_layer_"}},
     {"^norm.", {"^layernorm.", "", "^encoder.ln."}},
     {"^head.", {"^classifier.", "", "^heads.head."}},
     {".norm1.", {".layernorm_before.", "", ".ln_1."}},
     {".attn.q.", {".attention.attention.query.", ".attention.q_proj.", ""}},
     {".attn.k.", {".attention.attention.key.", ".attention.k_proj.", ""}},
     {".attn.v.", {".attention.attention.value.", ".attention.v_proj.", ""}},
     {".attn.qkv.", {"", "", ".self_attention.in_proj_"}},
     {".attn.proj.",
      {".attention.output.dense.", ".attention.o_proj.", ".self_attention.out_proj."}},
     {".norm2.", {".layernorm_after.", "", ".ln_2."}},
     {".mlp.fc1.", {".intermediate.dense.", "", ".mlp.0."}},
     {".mlp.fc2.", {".output.dense.", "", ".mlp.3."}},
     // torchvision's published files are older than its names.
     {".mlp.fc1.", {"", "", ".mlp.linear_1."}},
     {".mlp.fc2.", {"", "", ".mlp.linear_2."}}}};

void replace_part(std::string& name, std::string_view from, std::string_view to) {
  const std::size_t at = name.find(from);
  if (!from.empty() && !to.empty() && at != std::string::npos) name.replace(at, from.size(), to);
}

std::string timm_name(NameParts parts) {
  // What Transformers has for other tasks.
  if (parts.empty() || parts.back() == "mask_token" || is_one_of(parts[0], {"pooler", "decoder"}))
    return "";
  // A layer before the head belongs to it.
  if (parts[0] == "heads" && parts.size() > 1 && parts[1] == "pre_logits")
    parts.erase(parts.begin());
  if (parts[0] == "pre_logits") parts.insert(parts.begin(), "head");
  std::string name = "^" + name_from_parts(parts);
  for (const VitPart& part : vit_parts) {
    for (const std::string_view other : part.others) replace_part(name, other, part.timm);
  }
  return name.substr(1);
}

constexpr std::array<std::string_view, 3> attention_thirds{".attn.q.", ".attn.k.", ".attn.v."};

/// Three that are not all there, or not of one shape, stay for the import to refuse.
void join_attention(Weights& weights, const std::string& of_queries) {
  std::vector<std::string> names(3, of_queries);
  const Shape shape = weights.at(of_queries).shape;
  for (std::size_t i = 0; i < 3; ++i) {
    replace_part(names[i], ".attn.q.", attention_thirds.at(i));
    if (shape.rank() == 0 || !weights.contains(names[i]) || weights.at(names[i]).shape != shape)
      return;
  }
  std::string name = of_queries;
  replace_part(name, ".attn.q.", ".attn.qkv.");
  const auto [joined, is_new] = weights.emplace(name, host_tensor(shape.with(0, 3 * shape[0])));
  if (!is_new) return;
  for (float* next = joined->second.as<float>(); const std::string& third : names) {
    next = std::ranges::copy(weights.at(third).span<float>(), next).out;
    weights.erase(third);
  }
}

}  // namespace

Weights with_torchvision_names(const Weights& resnet) {
  const NameParts prefix = backbone_prefix(
      resnet, {NameParts{"conv1", "weight"}, {"embedder", "embedder", "convolution", "weight"}});
  return renamed_tensors(resnet, prefix, torchvision_name, "fc");
}

Weights with_timm_names(const Weights& vit) {
  const NameParts prefix = backbone_prefix(
      vit,
      {NameParts{"cls_token"}, NameParts{"embeddings", "cls_token"}, NameParts{"class_token"}});
  Weights weights = renamed_tensors(vit, prefix, timm_name, "head");
  std::vector<std::string> queries;
  for (const auto& [name, tensor] : weights) {
    if (name.find(".attn.q.") != std::string::npos) queries.push_back(name);
  }
  for (const std::string& name : queries) join_attention(weights, name);
  return weights;
}

Weights with_transformers_names(const Weights& vit) {
  const std::string body = vit.contains("head.weight") ? "vit." : "";
  Weights weights;
  const auto add = [&](const std::string& own, const Tensor& tensor) {
    std::string name = "^" + own;
    for (const VitPart& part : vit_parts) replace_part(name, part.timm, part.others[0]);
    weights[(is_of_head(own) ? "" : body) + name.substr(1)] = tensor;
  };
  for (const auto& [name, tensor] : vit) {
    if (name.find(".attn.qkv.") == std::string::npos) {
      add(name, tensor);
      continue;
    }
    const std::int64_t width = tensor.shape[0] / 3;
    for (std::int64_t i = 0; i < 3; ++i) {
      std::string third = name;
      replace_part(third, ".attn.qkv.", attention_thirds.at(i));
      add(third, tensor.alias(tensor.rows(i * width, width)));
    }
  }
  return weights;
}

bool has_class_token(const Weights& weights) {
  return std::ranges::any_of(weights, [](const auto& one) {
    return one.first.ends_with("cls_token") || one.first.ends_with("class_token");
  });
}

bool is_of_head(const std::string& name) {
  return std::ranges::any_of(std::array{"fc.", "classifier.", "head.", "linear."},
                             [&](const char* start) { return name.starts_with(start); });
}

}  // namespace millrace::detail
