// The `imagenet` app: a ResNet or a ViT on any labelled images.
#include <millrace/apps/train.hpp>
#include <millrace/stages/read.hpp>
#include <millrace/training/image_models.hpp>
#include <millrace/training/images.hpp>

namespace millrace {
namespace {

/// Only a norm has a weight of one axis.
std::vector<std::string> norm_layers(const Parameters& parameters) {
  std::vector<std::string> layers;
  for (const Parameters::Entry& entry : parameters.entries()) {
    if (entry.name.ends_with(".weight") && entry.shape.rank() == 1) {
      layers.push_back(entry.name.substr(0, entry.name.rfind('.')));
    }
  }
  return layers;
}

Flow<Step> wire_imagenet(Graph& graph, const Run& run) {
  const ImageOptions& images = run.options().images;
  const int eval_size = run.model().get<int>("eval_size");
  const auto size = static_cast<int>(images.image_size.value_or(eval_size));
  BatchShape shape = run.sized(image_batches(size, size, 3));
  shape.evaluation_input = Shape{eval_size, eval_size, 3};

  RandomResizedCrop crop{size};
  crop.least_area = images.min_crop_area.value_or(crop.least_area);
  crop.interpolation = interpolation_of(images);
  const DecodeAugment decode = decode_augment(
      run,
      with_augmentation({crop}, images, AutoAugment::Policy::imagenet, Interpolation::bilinear),
      evaluation_transforms(run.model()));

  const auto batches = graph.source("sample", run.sampler(8))
                           .then("read", Reader{run.datasets(), decode.bad_samples, decode.cache})
                           .then("decode", decode)
                           .then("batch", Batcher<Image>(run.devices(), shape));
  Objective objective = image_objective(run);
  if (images.norm_weight_decay) {
    objective.groups.insert(objective.groups.begin(),
                            {.patterns = norm_layers(objective.model.parameters),
                             .weight_decay = images.norm_weight_decay});
  }
  return run.data_parallel(batches, shape, std::move(objective));
}

std::string imagenet_recipe(const std::string& model, bool has_init) {
  return has_init ? finetune_recipe_name : model.starts_with("vit") ? "vit" : "";
}

void complete_imagenet(TrainOptions& options, DeviceKind kind, const ModelDescription& saved) {
  complete_image_model(options, saved, false);
  // On a CPU, the recipe's batch would take vit-base 30 GB, and be no faster.
  if (options.recipe == "vit" && kind == DeviceKind::cpu && !options.batch_size &&
      !options.batch_per_device) {
    options.batch_size = 32;
  }
  // Batch norm saw 128 images on each of torchvision's GPUs. On a CPU they would take 8 GB.
  if (options.recipe == "torchvision") options.largest_share = kind == DeviceKind::cpu ? 32 : 128;
  ImageOptions& images = options.images;
  if (!images.image_size) images.image_size = 176;
  if (!images.eval_size) images.eval_size = 224;
  if (!images.eval_resize) images.eval_resize = images.eval_size.value_or(0) * 232 / 224;
}

Options imagenet_options(TrainOptions& options) {
  const Option area{&options.images.min_crop_area,
                    "--min-crop-area",
                    "X",
                    "Of the random resized crop",
                    {1e-6, 1}};
  const Option decay{&options.images.norm_weight_decay,
                     "--norm-weight-decay",
                     "X",
                     "In place of --weight-decay, for the norms' weights and biases",
                     {0}};
  return joined({joined({image_model_flags(options), {decay}}, "Model"),
                 joined({image_options(options.images), {area}}, "Images"),
                 joined({image_file_options(options.source),
                         {encoding_option(options.language.text.encoding)}},
                        "Image files")});
}

// Larger batches are no faster on a CPU, and take gigabytes.
std::int64_t imagenet_eval_batch(const Devices& devices, std::int64_t micro_batch) {
  if (micro_batch > 0) return micro_batch;
  return (devices[0]->kind() == DeviceKind::cpu ? 16 : 256) * count_in_all(devices);
}

/// The second ResNet-50 of torchvision's reference training.
TrainOptions torchvision_recipe(TrainOptions options) {
  options.recipe = "torchvision";
  options.model = "resnet50";
  options.images.mixup = 0.2;
  options.images.cutmix = 1;
  options.images.aug_repeats = 4;
  options.images.norm_weight_decay = 0;
  options.label_smoothing = 0.1;
  options.epochs = 600;
  options.batch_size = options.lr_batch_size = 1024;
  options.train_eval = "none";
  options.weight_decay = 2e-5;
  options.warmup = 5;
  options.min_lr = 0;
  options.ema = 0.99998;
  options.monitor = "val_acc";
  return options;
}

}  // namespace

App imagenet_app() {
  const TrainOptions sgd{.recipe = "sgd",
                         .images = {.image_size = 176,
                                    .eval_size = 224,
                                    .min_crop_area = 0.08,
                                    .flip = 0.5,
                                    .erase = 0.1,
                                    .augment = "trivial",
                                    .mean = {0.485, 0.456, 0.406},
                                    .deviation = {0.229, 0.224, 0.225}},
                         .model = "resnet18",
                         .label_smoothing = 0.05,
                         .epochs = 300,
                         .lr_batch_size = 256,
                         .train_eval = "all",
                         .optimizer = "sgd",
                         .lr = 0.5,
                         .weight_decay = 5e-5,
                         .momentum = 0.9,
                         .schedule = "cosine",
                         .warmup = 10,
                         .min_lr = 1e-5,
                         .gpu_precision = "bf16",
                         .monitor = "val_loss"};
  TrainOptions vit = vit_recipe(sgd, "vit-small");
  vit.images.image_size = 224;
  TrainOptions completed = sgd;
  complete_imagenet(completed, DeviceKind::cpu, {});
  return {.name = "imagenet",
          .about = "A ResNet or a ViT on any labelled images, from scratch or fine-tuned",
          .example = "--data pets --init hf:timm/resnet18.a1_in1k",
          .recipes = {sgd, finetuning_recipe(sgd), vit, torchvision_recipe(sgd)},
          .recipes_note = "torchvision has not been run to its end.",
          .options = imagenet_options,
          .data = image_source({.describe =
                                    [](const TrainOptions& options) {
                                      return describe_image_model(options, false);
                                    }}),
          .wire = wire_imagenet,
          .complete = complete_imagenet,
          .fit_to_data = fit_finetuning,
          .eval_batch_size = imagenet_eval_batch,
          .evaluates_first = true,
          .weights = image_weights(completed, false, {"cifar"}),
          .finetune_recipe = finetune_recipe_name,
          .default_recipe = imagenet_recipe,
          .prepare_weights = fit_head,
          .image_input = image_input};
}

}  // namespace millrace
