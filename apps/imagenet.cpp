// The `imagenet` app: a ResNet on any labelled images.
#include <millrace/apps/train.hpp>
#include <millrace/stages/read.hpp>
#include <millrace/training/images.hpp>
#include <millrace/training/resnets.hpp>

namespace millrace {
namespace {

constexpr const char* finetune = "finetune";

Flow<Step> wire_imagenet(Graph& graph, const Run& run) {
  const TrainOptions& options = run.options();
  const ImageOptions& images = options.images;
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
  return run.data_parallel(
      batches, shape,
      {.model = resnet(resnet_options(run)),
       .loss = CrossEntropy{static_cast<float>(options.label_smoothing)},
       .adjust = options.recipe == finetune ? adjust_for_finetuning : nullptr});
}

void complete_imagenet(TrainOptions& options, DeviceKind /*kind*/, const ModelDescription& saved) {
  if (options.recipe == finetune && !saved.empty()) follow_weights(options, saved);
  keep_stem_pool(options, saved, false);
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
  return joined({resnet_flags(options), joined({image_options(options.images), {area}}, "Images"),
                 joined({image_file_options(options.source),
                         {encoding_option(options.language.text.encoding)}},
                        "Image files")});
}

// Larger batches are no faster on a CPU, and take gigabytes.
std::int64_t imagenet_eval_batch(const Devices& devices, std::int64_t micro_batch) {
  if (micro_batch > 0) return micro_batch;
  return (devices[0]->kind() == DeviceKind::cpu ? 16 : 256) * count_in_all(devices);
}

}  // namespace

App imagenet_app() {
  const std::vector mean{0.485, 0.456, 0.406};
  const std::vector deviation{0.229, 0.224, 0.225};
  const TrainOptions sgd{.recipe = "sgd",
                         .images = {.image_size = 176,
                                    .eval_size = 224,
                                    .min_crop_area = 0.08,
                                    .flip = 0.5,
                                    .erase = 0.1,
                                    .augment = "trivial",
                                    .mean = mean,
                                    .deviation = deviation},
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
  const TrainOptions finetuning{.recipe = finetune,
                                .images = {.min_crop_area = 0.5,
                                           .flip = 0.5,
                                           .erase = 0,
                                           .augment = "none",
                                           .mean = mean,
                                           .deviation = deviation},
                                .model = "resnet18",
                                .epochs = 3,
                                .lr_batch_size = 64,
                                .optimizer = "adamw",
                                .lr = 1e-4,
                                .schedule = "cosine",
                                .schedule_unit = "step",
                                .gpu_precision = "bf16",
                                .monitor = "val_loss"};
  TrainOptions completed = sgd;
  complete_imagenet(completed, DeviceKind::cpu, {});
  return {.name = "imagenet",
          .about = "A ResNet on any labelled images, from scratch or fine-tuned",
          .example = "--data pets --init hf:timm/resnet18.a1_in1k",
          .recipes = {sgd, finetuning},
          .options = imagenet_options,
          .data = image_source(
              {.describe =
                   [](const TrainOptions& options) { return describe_resnet(options, false); }}),
          .wire = wire_imagenet,
          .complete = complete_imagenet,
          .fit_to_data =
              [](TrainOptions& options, const Data& data) {
                if (options.recipe == finetune) fit_finetuning(options, data);
              },
          .eval_batch_size = imagenet_eval_batch,
          .evaluates_first = true,
          .weights = resnet_weights(completed, false, {"cifar"}),
          .finetune_recipe = finetune,
          .prepare_weights =
              [](const Run& run, Weights& weights) {
                if (run.options().recipe == finetune) fit_head(run, weights);
              },
          .image_input = [](const Run& run) { return resnet_options(run).input; }};
}

}  // namespace millrace
