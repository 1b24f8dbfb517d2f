#include <millrace/base/error.hpp>
#include <millrace/training/images.hpp>
#include <millrace/training/images/resnet_description.hpp>

namespace millrace {

using detail::Json;
using detail::json_of;

namespace {

std::vector<double> for_each_colour(std::vector<double> values, const std::string& flag) {
  if (values.size() == 1) values.resize(3, values[0]);
  if (values.size() != 3) throw InputError(flag + " takes one number, or three: red, green, blue");
  return values;
}

}  // namespace

Options resnet_flags(TrainOptions& options) {
  return joined({{{&options.model, "--model", "resnet18|resnet34|resnet50", "The network"},
                  {&options.width, "--width", "N", "The channels of its first stage", {1, 1024}},
                  {&options.images.stem_pool, "--stem-pool", "yes|no",
                   "Whether a max-pool follows the stem", inference_too},
                  dropout_option(options, "Before the head")},
                 classifier_options(options)},
                "Model");
}

ModelDescription describe_resnet(const TrainOptions& options, bool small_stem) {
  const ImageOptions& images = options.images;
  if (!options.model.starts_with("resnet") || !images.eval_size || !images.eval_resize)
    throw Error("a ResNet's recipe must set `model`, `images.eval_size` and `images.eval_resize`");
  Json model{{"depth", std::stoi(options.model.substr(std::string_view("resnet").size()))},
             {"width", options.width.value_or(ResNetOptions{}.width)},
             {"small_stem", images.small_stem.value_or(small_stem)},
             {"mean", for_each_colour(images.mean, "--mean")},
             {"deviation", for_each_colour(images.deviation, "--deviation")},
             {"eval_size", *images.eval_size},
             {"eval_resize", *images.eval_resize}};
  if (images.interpolation == "bicubic") model["interpolation"] = "bicubic";
  if (images.stem_pool == "no") model["stem_pool"] = false;
  // `start_from` needs to know that the user has settled it.
  if (images.stem_pool == "yes" && !options.init.empty() &&
      options.reading != ReadingRules::version_1) {
    model["stem_pool"] = true;
  }
  return detail::described(std::move(model));
}

ResNetOptions resnet_options(const Run& run) {
  ResNetOptions network = detail::network_of(json_of(run.model()));
  network.dropout = static_cast<float>(run.options().dropout);
  network.input.erasing.probability = static_cast<float>(run.options().images.erase.value_or(0));
  return network;
}

std::vector<Transform> evaluation_transforms(const ModelDescription& model) {
  const Resize resize{
      model.get<int>("eval_resize"),
      interpolation_of({.interpolation = json_of(model).value("interpolation", "")})};
  const int size = model.get<int>("eval_size");
  if (!json_of(model).value("crop_rounds_down", false)) return {resize, CenterCrop{size}};
  // transformers' centre crop, which may lie a pixel from torchvision's.
  return {resize, [size](const Image& image, Random& /*random*/) {
            return crop(image, {(image.height - size) / 2, (image.width - size) / 2, size, size});
          }};
}

void keep_stem_pool(TrainOptions& options, const ModelDescription& saved, bool small_stem) {
  ImageOptions& images = options.images;
  if (!images.stem_pool && saved.has("stem_pool") && !saved.get<bool>("stem_pool") &&
      saved.get<bool>("small_stem") == images.small_stem.value_or(small_stem)) {
    images.stem_pool = "no";
  }
}

}  // namespace millrace
