#include <millrace/base/error.hpp>
#include <millrace/training/images/resnet_description.hpp>

namespace millrace::detail {

Json describe_resnet_weights(const Weights& weights, const TrainOptions& recipe) {
  const auto shape_of = [&](const char* name, int rank) -> const Shape* {
    const auto found = weights.find(name);
    if (found == weights.end()) return nullptr;
    const Shape& shape = found->second.shape;
    return shape.rank() == rank && shape.elements() > 0 ? &shape : nullptr;
  };
  const Shape* stem = shape_of("conv1.weight", 4);
  if (stem == nullptr) {
    throw InputError(
        "conv1.weight is missing or is no convolution's, so this is not a ResNet-18, -34 or -50 as "
        "torchvision, timm or transformers saves one");
  }
  Json model = json_of(describe_resnet(recipe, (*stem)[2] == 3));
  model["width"] = (*stem)[0];
  if (weights.contains("layer1.2.conv1.weight")) model["depth"] = 34;
  if (weights.contains("layer1.0.conv3.weight")) model["depth"] = 50;
  // A backbone has no head, which only --init can do without.
  const Shape* head = shape_of("fc.weight", 2);
  model["classes"] = head != nullptr ? (*head)[0] : 1;
  return model;
}

ResNetOptions network_of(const Json& model) {
  ResNetOptions net{.depth = model.at("depth"),
                    .classes = model.at("classes"),
                    .small_stem = model.at("small_stem"),
                    .width = model.at("width"),
                    .stem_pool = model.value("stem_pool", true)};
  for (std::size_t colour = 0; colour < 3; ++colour) {
    net.input.mean.at(colour) = model.at("mean").at(colour);
    net.input.deviation.at(colour) = model.at("deviation").at(colour);
  }
  return net;
}

}  // namespace millrace::detail
