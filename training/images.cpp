#include <utility>

#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/images.hpp>
#include <millrace/training/images/image_cures.hpp>
#include <millrace/training/images/image_source.hpp>
#include <millrace/training/options/values.hpp>

namespace millrace {

using detail::most_side;

// clang-format off
Options image_file_options(ImageSourceOptions& source) {
  constexpr OptionTraits of_labels{.effect = Effect::none, .is_path = true, .for_inference = true, .reads_data = true};
  return joined({{
      {&source.classes, "--classes", "FILE", "A line for each class, as in synset_words.txt",
       {.effect = Effect::none, .is_path = true, .for_inference = true}},
      {&source.class_order, "--class-order", "text|number", "Of class folders with numbers for names", inference_too},
      {&source.labels, "--labels", "FILE", "A table of labels for flat folders", of_labels},
      {&source.label_column, "--label-column", "NAME", "The column of that table that holds the class", of_reading},
      {&source.val_labels, "--val-labels", "FILE", "The labels of a flat validation folder", of_labels},
      {&source.background, "--background", "COLOUR", "Behind transparent pixels: white, black, grey or #RRGGBB", inference_too},
      {&source.pixel_range, "--pixel-range", "N", "The value of white in 16-bit images",
       {.least = 1, .most = 65535, .for_inference = true}},
      {&source.shard_cache, "--shard-cache", "SIZE", "The disk for fetched and unpacked shards; by default 20G",
       {.effect = Effect::none, .per_rank = true, .for_inference = true}},
      {&source.shuffle_window, "--shuffle-window", "N", "The samples of shards that are mixed at a time", {1}}}}, "Image files");
}

Options image_options(ImageOptions& images) {
  return joined({{
      {&images.image_size, "--image-size", "N", "The side of a training image", {1, most_side}},
      {&images.eval_size, "--eval-size", "N", "The side of the centre crop in evaluation",
       {.least = 1, .most = most_side, .for_inference = true}},
      {&images.eval_resize, "--eval-resize", "N", "The short side before that crop",
       {.least = 1, .most = most_side, .for_inference = true, .part_of = "eval-size"}},
      {&images.crop_mode, "--crop-mode", "center|squash", "With squash, that is the length of both sides", inference_too},
      {&images.interpolation, "--interpolation", "bilinear|bicubic", "Of resizing", inference_too},
      {&images.flip, "--flip", "P", "The chance of a mirror image",
       {.least = 0, .most = 1, .part_of = "flip-mode", .only_with = "random"}},
      {&images.flip_mode, "--flip-mode", "random|alternate", "With alternate, each image is mirrored in every other epoch"},
      {&images.augment, "--augment", "none|auto|trivial", "AutoAugment or TrivialAugmentWide"},
      {&images.erase, "--erase", "P", "The chance of random erasing", {0, 1}},
      {&images.mixup, "--mixup", "X", "Blend pairs of images, with a weight from Beta(X, X); 0 for never", {0, 1e6}},
      {&images.cutmix, "--cutmix", "X", "Swap a box within pairs, with an area from Beta(X, X); 0 for never", {0, 1e6}},
      {&images.aug_repeats, "--aug-repeats", "N", "Put each image into its batch N times, augmented anew", {1, 1024}},
      {&images.mean, "--mean", "R,G,B", "Of the pixels, from 0 to 1", {0, 1}},
      {&images.deviation, "--deviation,--std", "R,G,B", "Of the pixels", {1e-6, 1e6}},
      {&images.cache, "--cache", "SIZE", "Keep decoded images in memory, up to 500M, 8G or so",
       {.effect = Effect::none, .per_rank = true}},
      {&images.fast_decode, "--fast-decode", "", "Decode JPEG files faster, and not exactly"}}}, "Images");
}
// clang-format on

Interpolation interpolation_of(const ImageOptions& images) {
  return images.interpolation == "bicubic" ? Interpolation::bicubic : Interpolation::bilinear;
}

std::vector<Transform> with_augmentation(std::vector<Transform> transforms,
                                         const ImageOptions& images, AutoAugment::Policy policy,
                                         Interpolation interpolation) {
  if (images.flip_mode != "alternate") transforms.emplace_back(Flip{images.flip.value_or(0)});
  if (images.augment == "auto") transforms.emplace_back(AutoAugment{policy, interpolation});
  if (images.augment == "trivial") transforms.emplace_back(TrivialAugmentWide{interpolation});
  return transforms;
}

std::optional<AlternatingFlip> alternating_flip(const TrainOptions& options) {
  if (options.images.flip_mode != "alternate") return std::nullopt;
  return AlternatingFlip{options.seed};
}

DecodeAugment decode_augment(const Run& run, std::vector<Transform> training,
                             std::vector<Transform> evaluation) {
  const ImageOptions& images = run.options().images;
  const std::int64_t cached = detail::cache_bytes(images);
  detail::call_extensions(run.options(), &Extension::transforms, training, evaluation);
  DecodeAugment decode{
      .training = std::move(training),
      .evaluation = std::move(evaluation),
      .decoding = images.fast_decode ? Decoding::fast : Decoding::exact,
      .bad_samples = run.bad_samples(),
      .cache = run.state().cache.value_or(cached > 0 ? ImageCache(cached) : ImageCache()),
      .alternating_flip = alternating_flip(run.options())};
  decode.find_cures = detail::image_cures(run.state(), decode.training);
  return decode;
}

}  // namespace millrace
