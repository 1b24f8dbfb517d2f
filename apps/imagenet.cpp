// The `imagenet` app: a ResNet on any folder with a subfolder for each class.

#include <millrace/training/images/finetune.hpp>
#include <millrace/training/images/photo_app.hpp>
#include <millrace/training/images/resnet_description.hpp>

namespace millrace::detail {
namespace {

class ImageNet final : public PhotoApp {
 public:
  TrainOptions recipe(const std::string& name) const override {
    if (name == finetune_recipe) {
      return {.app = "imagenet",
              .recipe = finetune_recipe,
              .images = {.min_crop_area = 0.5,
                         .flip = 0.5,
                         .erase = 0,
                         .augment = "none",
                         .mean = {0.485, 0.456, 0.406},
                         .deviation = {0.229, 0.224, 0.225}},
              .model = "resnet18",
              .epochs = 3,
              .lr_batch_size = 64,
              .optimizer = "adamw",
              .lr = 1e-4,
              .schedule = "cosine",
              .schedule_unit = "step",
              .monitor = "val_loss"};
    }
    if (!name.empty() && name != "sgd") {
      throw InputError("imagenet has no recipe '" + name + "'; its recipes are sgd and finetune");
    }
    return {.app = "imagenet",
            .recipe = "sgd",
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
            .monitor = "val_loss"};
  }

  std::string recipe_for_init() const override { return finetune_recipe; }

  void choose_model(TrainOptions& options, const Json& saved, DeviceKind kind) const override {
    if (options.recipe == finetune_recipe && !saved.is_null()) follow_weights(options, saved);
    PhotoApp::choose_model(options, saved, kind);
  }

  void fit_to_data(TrainOptions& options, const Data& data) const override {
    if (options.recipe == finetune_recipe) fit_finetuning(options, data);
  }

  void adjust(Training& training, const TrainOptions& options) const override {
    if (options.recipe == finetune_recipe) adjust_for_finetuning(training);
  }

  void complete(TrainOptions& options) const override {
    if (options.batch_size && !options.eval_batch_size) {
      options.eval_batch_size = ((*options.batch_size - 1) / options.accumulate) + 1;
    }
    ImageOptions& images = options.images;
    const ImageOptions usual = recipe("").images;
    if (!images.image_size) images.image_size = usual.image_size;
    if (!images.eval_size) images.eval_size = usual.eval_size;
    if (!images.eval_resize) images.eval_resize = images.eval_size.value_or(0) * 232 / 224;
  }

  // Larger batches are no faster on a CPU, and take gigabytes.
  std::int64_t inference_batch_size(const Devices& devices) const override {
    return (devices[0]->kind() == DeviceKind::cpu ? 16 : 256) * count_in_all(devices);
  }

 private:
  bool has_small_images() const override { return false; }

  std::filesystem::path own_data() const override {
    throw InputError(
        "the imagenet app needs --data: a folder with a subfolder for each class, or one with "
        "train and val folders of that kind");
  }

  std::vector<Transform> training_transforms(const ImageOptions& options) const override {
    RandomResizedCrop crop{static_cast<int>(options.image_size.value_or(0))};
    crop.least_area = options.min_crop_area.value_or(crop.least_area);
    crop.interpolation = interpolation_named(options.interpolation.value_or(""));
    return with_augmentation({crop}, options, AutoAugment::Policy::imagenet,
                             Interpolation::bilinear);
  }
};

}  // namespace

const App& imagenet_app() {
  static const ImageNet app;
  return app;
}

}  // namespace millrace::detail
