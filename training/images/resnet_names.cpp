#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/images/resnet_names.hpp>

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

/// The module that holds the stem, from the shortest name that a stem may have.
NameParts backbone_prefix(const Weights& weights) {
  std::optional<NameParts> shortest;
  for (const auto& [name, tensor] : weights) {
    const NameParts parts = parts_of_name(name);
    for (const NameParts& stem : {NameParts{"conv1", "weight"},
                                  NameParts{"embedder", "embedder", "convolution", "weight"}}) {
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

std::string torchvision_name(const std::string& name, const NameParts& prefix) {
  NameParts parts = parts_of_name(name);
  // A head may lie beside the backbone, under only a part of its prefix.
  parts.erase(parts.begin(), std::ranges::mismatch(parts, prefix).in1);
  parts = from_transformers(parts);
  if (parts.size() == 5 && parts[2] == "shortcut") parts[2] = "downsample";
  return name_from_parts(parts);
}

/// Layers with no tensors, such as dropout, give the linear layer a number: fc.1.weight.
void name_the_head(Weights& weights) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : weights) {
    if (is_of_head(name)) names.push_back(name);
  }
  if (names.size() != 2 || !names[0].ends_with(".bias")) return;
  const std::string layer = names[0].substr(0, names[0].rfind('.'));
  if (names[1] != layer + ".weight" || weights.at(names[1]).shape.rank() != 2) return;
  for (const std::string& name : names) {
    auto node = weights.extract(name);
    node.key() = "fc" + name.substr(layer.size());
    weights.insert(std::move(node));
  }
}

}  // namespace

Weights with_torchvision_names(const Weights& weights) {
  const NameParts prefix = backbone_prefix(weights);
  Weights renamed;
  for (const auto& [name, tensor] : weights) {
    // Converting a whole state dict to half precision makes its counters real.
    if (name.ends_with(".num_batches_tracked")) continue;
    const std::string usual = torchvision_name(name, prefix);
    if (!renamed.emplace(usual, tensor).second) {
      throw InputError(fmt::format(
          "the weights have '{}' twice, under different names; save one copy of the model", usual));
    }
  }
  name_the_head(renamed);
  return renamed;
}

bool is_of_head(const std::string& name) {
  return std::ranges::any_of(std::array{"fc.", "classifier.", "head.", "linear."},
                             [&](const char* start) { return name.starts_with(start); });
}

}  // namespace millrace::detail
