// The `cifar` app: a ResNet with a small stem on CIFAR-10, CIFAR-100 or other small images.

#include <millrace/datasets/download.hpp>
#include <millrace/training/images/photo_app.hpp>
#include <millrace/training/images/resnet_description.hpp>

namespace millrace::detail {
namespace {

class Cifar final : public PhotoApp {
 public:
  TrainOptions recipe(const std::string& name) const override {
    if (!name.empty() && name != "adam") {
      throw InputError("cifar has no recipe '" + name + "'; its one recipe is adam");
    }
    return {.app = "cifar",
            .recipe = "adam",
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
            .monitor = "val_acc"};
  }

  void complete(TrainOptions& options) const override {
    if (options.optimizer == "sgd" && !options.weight_decay) options.weight_decay = 2e-2;
    if (options.batch_size && !options.eval_batch_size) {
      options.eval_batch_size = 2 * (((*options.batch_size - 1) / options.accumulate) + 1);
    }
    ImageOptions& images = options.images;
    if (!images.image_size) images.image_size = recipe("").images.image_size;
    if (!images.eval_size) images.eval_size = images.image_size;
    if (!images.eval_resize) images.eval_resize = images.eval_size;
  }

  std::int64_t inference_batch_size(const Devices& devices) const override {
    return 256 * count_in_all(devices);
  }

 private:
  bool has_small_images() const override { return true; }

  std::filesystem::path own_data() const override {
    try {
      return fetch_cifar();
    } catch (const DownloadError& error) {
      throw InputError(std::string("there is no --data, and CIFAR-10 cannot be downloaded: ") +
                       error.what());
    }
  }

  std::vector<Transform> training_transforms(const ImageOptions& options) const override {
    const auto size = static_cast<int>(options.image_size.value_or(0));
    const Resize resize{size, interpolation_named(options.interpolation.value_or(""))};
    const auto fit = [size, resize](Image image, Random& random) {
      if (image.height == size && image.width == size) return image;
      return CenterCrop{size}(resize(std::move(image), random), random);
    };
    return with_augmentation(
        {fit, RandomCrop{size, static_cast<int>(options.crop_padding.value_or(0))}}, options,
        AutoAugment::Policy::cifar10, Interpolation::nearest);
  }
};

}  // namespace

const App& cifar_app() {
  static const Cifar app;
  return app;
}

}  // namespace millrace::detail
