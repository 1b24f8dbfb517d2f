// The `cifar` app: airbench's network, a small-stemmed ResNet or a ViT on CIFAR-10, CIFAR-100 or
// other small images.
#include <algorithm>

#include <millrace/apps/train.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/stages/read.hpp>
#include <millrace/stages/resident_batch.hpp>
#include <millrace/training/image_models.hpp>
#include <millrace/training/images.hpp>

namespace millrace {
namespace {

constexpr bool has_small_images = true;

std::vector<Transform> cifar_transforms(const ImageOptions& images, int size) {
  const Resize resize{size, interpolation_of(images)};
  const auto fit = [size, resize](Image image, Random& random) {
    if (image.height == size && image.width == size) return image;
    return CenterCrop{size}(resize(std::move(image), random), random);
  };
  RandomCrop crop{size, static_cast<int>(images.crop_padding.value_or(0))};
  if (images.padding_mode == "reflect") crop.padding_mode = PaddingMode::reflect;
  return with_augmentation({fit, crop}, images, AutoAugment::Policy::cifar10,
                           Interpolation::nearest);
}

/// For --data-on-device: each image is fitted once, and the devices crop and flip it.
ResidentBatcher resident_images(const Run& run, const BatchShape& shape) {
  const ImageOptions& images = run.options().images;
  const auto decode = [fit = evaluation_transforms(run.model())](const Record& record) {
    Random unused(0);
    try {
      return decode_image(record, fit, unused);
    } catch (const InputError& error) {
      throw InputError(std::string(error.what()) + "; fix it, or pass --on-bad-sample skip");
    }
  };
  const auto alternating = alternating_flip(run.options());
  return {run.devices(), shape, run.datasets(), decode,
          CropAndFlip{.padding = static_cast<int>(images.crop_padding.value_or(0)),
                      .flip = alternating ? 0 : images.flip.value_or(0),
                      .reflects = images.padding_mode == "reflect",
                      .alternating_flip = alternating}};
}

Flow<Step> wire_cifar(Graph& graph, const Run& run) {
  const TrainOptions& options = run.options();
  const int eval_size = run.model().get<int>("eval_size");
  const auto size = static_cast<int>(options.images.image_size.value_or(eval_size));
  BatchShape shape = run.sized(image_batches(size, size, 3));
  shape.evaluation_input = Shape{eval_size, eval_size, 3};
  const DecodeAugment decode = decode_augment(run, cifar_transforms(options.images, size),
                                              evaluation_transforms(run.model()));

  const auto indices = graph.source("sample", run.sampler(128));
  const auto batches =
      options.data_on_device
          ? indices.then("batch", resident_images(run, shape))
          : indices.then("read", Reader{run.datasets(), decode.bad_samples, decode.cache})
                .then("decode", decode)
                .then("batch", Batcher<Image>(run.devices(), shape));
  return run.data_parallel(batches, shape, image_objective(run));
}

/// A ResNet from --init gets this app's stem and trains on, but a ViT needs the size of its
/// weights.
std::string cifar_recipe(const std::string& model, bool has_init) {
  if (model == "airbench") return model;
  if (!model.starts_with("vit")) return "";
  return has_init ? finetune_recipe_name : "vit";
}

void complete_cifar(TrainOptions& options, DeviceKind /*kind*/, const ModelDescription& saved) {
  complete_image_model(options, saved, has_small_images);
  if (options.recipe == "airbench" && options.model != "airbench") {
    throw InputError("--recipe airbench is made for its own network, not for a " + options.model);
  }
  if (options.optimizer == "sgd" && !options.weight_decay) options.weight_decay = 2e-2;
  ImageOptions& images = options.images;
  if (!images.image_size) images.image_size = 32;
  if (!images.eval_size) images.eval_size = images.image_size;
  if (!images.eval_resize) images.eval_resize = images.eval_size;

  // The recipe's own choice gives way to what needs the samples on the host.
  const auto refuse = [&](bool is_so, const std::string& reason) {
    if (!options.data_on_device || !is_so) return;
    if (options.recipe != "airbench") throw InputError("--data-on-device " + reason);
    options.data_on_device = false;
  };
  if (options.recipe == "airbench" && !extensions_of(options).empty())
    options.data_on_device = false;
  refuse(images.augment.value_or("none") != "none",
         "can crop, flip and erase, but no more; add --augment none");
  refuse(images.eval_size != images.image_size || images.eval_resize != images.image_size,
         "needs one size for --image-size, --eval-size and --eval-resize");
  refuse(options.source.on_bad_sample == "skip",
         "cannot skip bad samples; leave them out with `millrace pack --on-bad-sample skip`");
  refuse(!images.cache.empty() || images.fast_decode,
         "decodes each image once, so it takes neither --cache nor --fast-decode");
}

/// airbench is tuned for 25 steps an epoch, so fewer images get smaller batches.
void fit_cifar(TrainOptions& options, const Data& data) {
  fit_finetuning(options, data);
  if (options.recipe != "airbench" || options.given.contains("batch-size")) return;
  options.batch_size = std::clamp<std::int64_t>(data.train->size() / 25, 16, 2000);
}

std::filesystem::path download_cifar() {
  try {
    return fetch_cifar();
  } catch (const DownloadError& error) {
    throw InputError(std::string("there is no --data, and CIFAR-10 cannot be downloaded: ") +
                     error.what());
  }
}

Options cifar_options(TrainOptions& options) {
  const Options own{
      {&options.images.crop_padding, "--crop-padding", "N", "Around the random crop", {0, 8192}},
      {&options.images.padding_mode, "--padding-mode", "constant|reflect", "Of that crop"},
      data_on_device_option(options)};
  return joined({image_model_flags(options), joined({image_options(options.images), own}, "Images"),
                 joined({image_file_options(options.source),
                         {encoding_option(options.language.text.encoding)}},
                        "Image files")});
}

}  // namespace

App cifar_app() {
  const TrainOptions adam{.recipe = "adam",
                          .images = {.image_size = 32,
                                     .crop_padding = 4,
                                     .flip = 0.25,
                                     .erase = 0,
                                     .augment = "auto",
                                     .mean = {0.4914, 0.4822, 0.4465},
                                     .deviation = {0.2023, 0.1994, 0.2010}},
                          .model = "resnet18",
                          .label_smoothing = 0.05,
                          .epochs = 248,
                          .lr_batch_size = 128,
                          .train_eval = "all",
                          .optimizer = "adam",
                          .lr = 2e-3,
                          .momentum = 0.9,
                          .schedule = "restarts",
                          .gpu_precision = "bf16",
                          .monitor = "val_acc"};
  const auto describe = [](const TrainOptions& options) {
    return describe_image_model(options, has_small_images);
  };
  const auto eval_batch = [](const Devices& devices, std::int64_t micro_batch) {
    const std::int64_t usual = 256 * count_in_all(devices);
    if (micro_batch == 0) return usual;
    // Larger ones are no faster on a CPU.
    return devices[0]->kind() == DeviceKind::cpu ? std::min(2 * micro_batch, usual)
                                                 : 2 * micro_batch;
  };
  TrainOptions completed = adam;
  complete_cifar(completed, DeviceKind::cpu, {});
  return {
      .name = "cifar",
      .about = "A convolutional network or a ViT on CIFAR-10, CIFAR-100 or other small images",
      .example = "--recipe airbench",
      .recipes = {adam, airbench_recipe(), finetuning_recipe(adam), vit_recipe(adam, "vit-tiny")},
      .options = cifar_options,
      .data = image_source({download_cifar, describe}),
      .wire = wire_cifar,
      .complete = complete_cifar,
      .fit_to_data = fit_cifar,
      .eval_batch_size = eval_batch,
      .evaluates_first = true,
      .weights = image_weights(completed, has_small_images, {"imagenet"}),
      .finetune_recipe = finetune_recipe_name,
      .default_recipe = cifar_recipe,
      .prepare_weights = fit_head,
      .image_input = image_input};
}

}  // namespace millrace
