#include <millrace/training/images/photo_app.hpp>
#include <millrace/training/images/resnet_description.hpp>

namespace millrace::detail {

Json PhotoApp::describe(const TrainOptions& options, const std::vector<ImageClass>& classes) const {
  refuse_option(!options.target.empty(), "--target", options);
  refuse_option(options.decimal != "auto", "--decimal", options);
  refuse_option(!options.hidden.empty(), "--hidden", options);
  refuse_option(has_small_images() && options.images.min_crop_area, "--min-crop-area", options);
  refuse_option(!has_small_images() && options.images.crop_padding, "--crop-padding", options);
  Json model = describe_resnet(options, options.images.small_stem.value_or(has_small_images()));
  set_classes(model, classes);
  return model;
}

void PhotoApp::choose_model(TrainOptions& options, const Json& saved, DeviceKind /*kind*/) const {
  // The pool belongs to the stem, and so comes with it.
  ImageOptions& images = options.images;
  if (!saved.is_null() && !images.stem_pool && !saved.value("stem_pool", true) &&
      saved.at("small_stem") == images.small_stem.value_or(has_small_images())) {
    images.stem_pool = "no";
  }
}

std::optional<ImageInput> PhotoApp::image_input(const Job& job) const {
  return resnet_options(job.model, job.options).input;
}

std::vector<Transform> with_augmentation(std::vector<Transform> transforms,
                                         const ImageOptions& options, AutoAugment::Policy policy,
                                         Interpolation interpolation) {
  transforms.emplace_back(Flip{options.flip.value_or(0)});
  if (options.augment == "auto") transforms.emplace_back(AutoAugment{policy, interpolation});
  if (options.augment == "trivial") transforms.emplace_back(TrivialAugmentWide{interpolation});
  return transforms;
}

}  // namespace millrace::detail
