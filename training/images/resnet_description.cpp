#include <algorithm>

#include <fmt/format.h>

#include <millrace/training/images/resnet_description.hpp>

namespace millrace::detail {
namespace {

int depth_of(const std::string& model) {
  for (const int depth : {18, 34, 50}) {
    if (model == fmt::format("resnet{}", depth)) return depth;
  }
  throw InputError("--model must be one of resnet18|resnet34|resnet50, not '" + model + "'");
}

std::vector<double> for_each_colour(std::vector<double> values, const std::string& flag) {
  if (values.size() == 1) values.resize(3, values[0]);
  if (values.size() != 3) throw InputError(flag + " takes one number, or three: red, green, blue");
  return values;
}

}  // namespace

Json describe_resnet(const TrainOptions& options, bool small_stem) {
  const ImageOptions& images = options.images;
  Json model{{"depth", depth_of(options.model)},
             {"width", options.width.value_or(ResNetOptions{}.width)},
             {"small_stem", small_stem},
             {"mean", for_each_colour(images.mean, "--mean")},
             {"deviation", for_each_colour(images.deviation, "--deviation")},
             {"eval_size", images.eval_size.value()},
             {"eval_resize", images.eval_resize.value()}};
  if (images.interpolation == "bicubic") model["interpolation"] = "bicubic";
  if (images.stem_pool == "no") model["stem_pool"] = false;
  // `start_from` needs to know that the user has settled it.
  if (images.stem_pool == "yes" && !options.init.empty() &&
      options.reading != ReadingRules::version_1) {
    model["stem_pool"] = true;
  }
  return model;
}

Json describe_resnet(const Weights& weights, const TrainOptions& recipe) {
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
  Json model = describe_resnet(recipe, (*stem)[2] == 3);
  model["width"] = (*stem)[0];
  if (weights.contains("layer1.2.conv1.weight")) model["depth"] = 34;
  if (weights.contains("layer1.0.conv3.weight")) model["depth"] = 50;
  // A backbone has no head, which only --init can do without.
  const Shape* head = shape_of("fc.weight", 2);
  model["classes"] = head != nullptr ? (*head)[0] : 1;
  return model;
}

Interpolation interpolation_named(const std::string& name) {
  return name == "bicubic" ? Interpolation::bicubic : Interpolation::bilinear;
}

void set_classes(Json& model, const std::vector<ImageClass>& classes) {
  Json names = Json::array();
  for (const auto& [name, description] : classes) names.push_back(Json::array({name, description}));
  model["classes"] = classes.size();
  // As a checkpoint gives them back: a folder's name need not be UTF-8.
  model["class_names"] = Json::parse(names.dump(-1, ' ', false, Json::error_handler_t::replace));
}

ResNetOptions resnet_options(const Json& model, const TrainOptions& options) {
  ResNetOptions net{.depth = model.at("depth"),
                    .classes = model.at("classes"),
                    .small_stem = model.at("small_stem"),
                    .width = model.at("width"),
                    .dropout = static_cast<float>(options.dropout),
                    .stem_pool = model.value("stem_pool", true)};
  for (std::size_t colour = 0; colour < 3; ++colour) {
    net.input.mean.at(colour) = model.at("mean").at(colour);
    net.input.deviation.at(colour) = model.at("deviation").at(colour);
  }
  net.input.erasing.probability = static_cast<float>(options.images.erase.value_or(0));
  return net;
}

}  // namespace millrace::detail
