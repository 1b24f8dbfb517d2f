#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/views.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/image_models.hpp>
#include <millrace/training/images.hpp>
#include <millrace/training/images/model_family.hpp>

namespace millrace {

using detail::Json;
using detail::json_of;

namespace {

std::vector<double> for_each_colour(std::vector<double> values, const std::string& flag) {
  if (values.size() == 1) values.resize(3, values[0]);
  if (values.size() != 3) throw InputError(flag + " takes one number, or three: red, green, blue");
  return values;
}

void follow_input(TrainOptions& options, const Json& saved) {
  ImageOptions& images = options.images;
  if (!options.given.contains("mean")) saved.at("mean").get_to(images.mean);
  if (!options.given.contains("deviation")) saved.at("deviation").get_to(images.deviation);
  if (!images.interpolation) images.interpolation = saved.value("interpolation", "bilinear");
  // The head is fitted on evaluated images, and batch norm does not adapt: both sizes are one.
  const std::int64_t size = saved.at("eval_size");
  if (!images.eval_size) images.eval_size = images.image_size.value_or(size);
  if (!images.image_size) images.image_size = images.eval_size;
  if (images.eval_resize) return;
  images.eval_resize =
      images.eval_size.value_or(size) * saved.at("eval_resize").get<std::int64_t>() / size;
  if (!images.crop_mode && saved.contains("crop_mode")) images.crop_mode = saved.at("crop_mode");
}

/// Freezes batch norm's statistics, and gives the head a higher learning rate.
void adjust_for_finetuning(Training& training, const std::string& head) {
  const auto occurs = [&](const std::string& pattern) {
    return std::ranges::any_of(training.model.parameters.entries(), [&](const auto& entry) {
      return name_matches(pattern, entry.name);
    });
  };
  for (const char* pattern : {"*.running_mean", "*.running_var"}) {
    if (occurs(pattern)) training.frozen.emplace_back(pattern);
  }
  if (occurs(head)) training.groups.push_back({.patterns = {head}, .rate_scale = 10});
}

}  // namespace

void detail::refuse_vit_options(const TrainOptions& options, const std::string& network) {
  const LanguageOptions& sizes = options.language;
  for (const auto& [is_given, flag] : {std::pair{sizes.layers.has_value(), "--layers"},
                                       {sizes.heads.has_value(), "--heads"},
                                       {options.images.patch_size.has_value(), "--patch-size"},
                                       {sizes.recompute, "--recompute"}}) {
    if (is_given) throw InputError(fmt::format("{} is for a ViT, and this is {}", flag, network));
  }
}

Json detail::described_input(const ImageOptions& images) {
  if (!images.eval_size || !images.eval_resize)
    throw Error("an image app must set `images.eval_size` and `images.eval_resize`");
  Json input{{"mean", for_each_colour(images.mean, "--mean")},
             {"deviation", for_each_colour(images.deviation, "--deviation")},
             {"eval_size", *images.eval_size},
             {"eval_resize", *images.eval_resize}};
  if (images.interpolation == "bicubic") input["interpolation"] = "bicubic";
  if (images.crop_mode == "squash") input["crop_mode"] = "squash";
  if (images.views.value_or("1") != "1") input["views"] = std::stoi(images.views.value_or("1"));
  return input;
}

void detail::set_eval_size(Json& model, std::int64_t size) {
  model["eval_resize"] = size * model.at("eval_resize").get<std::int64_t>() /
                         model.at("eval_size").get<std::int64_t>();
  model["eval_size"] = size;
}

ImageInput detail::input_of(const Json& model, const TrainOptions& options) {
  ImageInput input;
  for (std::size_t colour = 0; colour < 3; ++colour) {
    input.mean.at(colour) = model.at("mean").at(colour);
    input.deviation.at(colour) = model.at("deviation").at(colour);
  }
  input.erasing.probability = static_cast<float>(options.images.erase.value_or(0));
  return input;
}

// clang-format off
Options image_model_flags(TrainOptions& options) {
  LanguageOptions& sizes = options.language;
  return joined({{
      {&options.model, "--model", "resnet18|resnet34|resnet50|resnet101|resnet152|vit-tiny|vit-small|vit-base|vit-large|airbench",
       "The network"},
      {&options.width, "--width", "N", "The channels of the first stage, or a ViT's width", {1, 1024}},
      {&options.images.stem_pool, "--stem-pool", "yes|no", "Whether a max-pool follows a ResNet's stem", inference_too},
      {&sizes.layers, "--layers", "N", "A ViT's blocks", {1, 1024}},
      {&sizes.heads, "--heads", "N", "A ViT's attention heads", {.least = 1, .most = 1024, .for_inference = true}},
      {&options.images.patch_size, "--patch-size", "N", "A ViT's; 16, or 8 under 128 pixels, or 4 under 64", {1, 1024}},
      {&sizes.recompute, "--recompute", "", "Run a ViT's blocks again in backward, to save memory", no_effect},
      {&options.images.views, "--views", "1|2|6", "Score a saved model on so many mirrored and shifted views", inference_too},
      dropout_option(options, "Before the head, or throughout a ViT")},
      classifier_options(options)}, "Model");
}
// clang-format on

void complete_image_model(TrainOptions& options, const ModelDescription& weights,
                          bool small_images) {
  const Json& saved = json_of(weights);
  if (saved.is_null())
    return detail::family_named(options.model).complete(options, saved, small_images);
  if (options.recipe == finetune_recipe_name) follow_input(options, saved);
  const detail::ModelFamily& family = detail::family_of_model(saved);
  // Only fine-tuning takes a ResNet's depth from its weights.
  const bool follows =
      !options.given.contains("model") &&
      (options.recipe == finetune_recipe_name || &family != &detail::resnet_family());
  if (!follows && &family != &detail::family_named(options.model)) {
    throw InputError("the weights are not of a " + options.model + "; try --model " +
                     family.name_of(saved));
  }
  family.complete(options, saved, small_images);
}

ModelDescription describe_image_model(const TrainOptions& options, bool small_images) {
  const Json input = detail::described_input(options.images);
  Json model = detail::family_named(options.model).describe(options, small_images);
  model.update(input);
  return detail::described(std::move(model));
}

Objective image_objective(const Run& run) {
  const TrainOptions& options = run.options();
  const Json& model = json_of(run.model());
  const detail::ModelFamily& family = detail::family_of_model(model);
  Objective objective = family.objective(run);
  objective.loss = CrossEntropy{static_cast<float>(options.label_smoothing)};
  // Between epochs, one view serves.
  if (!run.state().data.train) {
    objective.model = with_views(std::move(objective.model), model.value("views", 1));
  }
  if (options.schedule == "cosine" && !options.warmup) {
    objective.schedule = [floor = options.min_lr, by_step = options.schedule_unit == "step"](
                             double rate, const Progress& progress) {
      return WarmupCosine{
          .warmup = by_step ? std::min<std::int64_t>(progress.total_steps / 10, 10'000)
                            : std::min<std::int64_t>(progress.total_epochs / 10, 10),
          .min_rate = std::min(floor, rate),
          .unit = by_step ? ScheduleUnit::step : ScheduleUnit::epoch}(rate, progress);
    };
  }
  if (options.recipe == finetune_recipe_name) {
    objective.adjust = [head = family.head()](Training& training) {
      adjust_for_finetuning(training, head);
    };
  }
  return objective;
}

ImageInput image_input(const Run& run) {
  return detail::input_of(json_of(run.model()), run.options());
}

std::vector<Transform> evaluation_transforms(const ModelDescription& model) {
  Resize resize{model.get<int>("eval_resize"),
                interpolation_of({.interpolation = json_of(model).value("interpolation", "")})};
  if (json_of(model).value("crop_mode", "") == "squash") resize.width = resize.size;
  const int size = model.get<int>("eval_size");
  if (!json_of(model).value("crop_rounds_down", false)) return {resize, CenterCrop{size}};
  // transformers' centre crop, which may lie a pixel from torchvision's.
  return {resize, [size](const Image& image, Random& /*random*/) {
            return crop(image, {(image.height - size) / 2, (image.width - size) / 2, size, size});
          }};
}

TrainOptions vit_recipe(TrainOptions usual, std::string model) {
  usual.recipe = "vit";
  usual.model = std::move(model);
  usual.images.flip = 0.5;
  usual.images.erase = 0.25;
  usual.label_smoothing = 0.1;
  usual.optimizer = "adamw";
  usual.lr = 4e-4;
  usual.weight_decay = 0.05;
  usual.clip_norm = 1;
  usual.schedule = "cosine";
  usual.schedule_unit = "step";
  usual.warmup.reset();
  return usual;
}

TrainOptions finetuning_recipe(const TrainOptions& usual) {
  TrainOptions options{.recipe = finetune_recipe_name,
                       .images = {.crop_padding = usual.images.crop_padding,
                                  .flip = 0.5,
                                  .erase = 0,
                                  .augment = "none",
                                  .mean = usual.images.mean,
                                  .deviation = usual.images.deviation},
                       .model = usual.model,
                       .epochs = 3,
                       .lr_batch_size = 64,
                       .optimizer = "adamw",
                       .lr = 1e-4,
                       .schedule = "cosine",
                       .schedule_unit = "step",
                       .gpu_precision = "bf16",
                       .monitor = "val_loss"};
  if (usual.images.min_crop_area) options.images.min_crop_area = 0.5;
  return options;
}

}  // namespace millrace
