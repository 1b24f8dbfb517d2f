// How image files become an app's data.

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/datasets/folders/manifest.hpp>
#include <millrace/datasets/formats/class_map.hpp>
#include <millrace/datasets/shards/member.hpp>
#include <millrace/datasets/shards/shard_images.hpp>
#include <millrace/datasets/shards/shard_names.hpp>
#include <millrace/datasets/store/signed_addresses.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/images.hpp>
#include <millrace/training/images/image_source.hpp>
#include <millrace/training/images/pixel_reading.hpp>
#include <millrace/training/options/quantities.hpp>

namespace millrace::detail {
namespace {

/// torchvision sorts folders as text, while ImageNetV2's are named after the outputs. Weights with
/// no class names cannot tell which they expect.
void refuse_unknown_order(const Json& weights, const std::vector<ImageClass>& classes,
                          const ImageSourceOptions& options, const std::string& source) {
  if (weights.is_null() || weights.contains("class_names") ||
      weights.value("classes", std::size_t{0}) != classes.size() || options.class_order ||
      !options.classes.empty() || !std::ranges::is_sorted(classes, {}, &ImageClass::name)) {
    return;
  }
  const auto by_number = in_number_order(classes);
  if (!by_number || *by_number == classes) return;
  const auto [as_text, as_number] = std::ranges::mismatch(classes, *by_number);
  throw InputError(fmt::format(
      "the classes of {} are numbered, and the weights have no class names, so output {} may be {} "
      "or {}; pass --class-order number, or --class-order text if they were trained on folders "
      "sorted as text, as torchvision sorts them",
      source, as_text - classes.begin(), excerpt(as_number->name), excerpt(as_text->name)));
}

Data data_of(ImageData images, std::string source, const Json& model, const std::string& manifest) {
  RestoredFiles listing{.files = std::dynamic_pointer_cast<const FileList>(images.train)};
  if (listing.files && !manifest.empty()) {
    listing = restore_files(listing.files, manifest);
    if (listing.files) {
      images.train = listing.files;
      images.fingerprint = listing.fingerprint;
    }
  }
  Data data{.train = with_pixel_reading(images.train, model),
            .val = with_pixel_reading(images.val, model),
            .test = with_pixel_reading(images.test, model),
            .source = std::move(source),
            .fingerprint = images.fingerprint,
            .left_out = images.left_out,
            .listing = std::make_shared<RestoredFiles>(std::move(listing))};
  if (images.val_is_test) data.test = std::exchange(data.val, nullptr);
  return data;
}

}  // namespace

void refuse_single_class(const ImageData& images, const std::string& source) {
  const std::int64_t size = images.train->size();
  std::int32_t only = -1;
  // From both ends, since a set is often sorted by class and a plug-in's labels may be dear.
  for (std::int64_t i = 0; i < size; ++i) {
    const std::int32_t label = images.train->label(i % 2 == 0 ? i / 2 : size - 1 - (i / 2));
    if (only >= 0 && label >= 0 && label != only) return;
    only = std::max(only, label);
  }
  const bool is_named = only >= 0 && only < std::ssize(images.classes);
  throw InputError(fmt::format(
      "{} has training images of {}, and it takes two classes or more; name a folder with a "
      "subfolder for each class, or a table of labels with --labels",
      source, is_named ? "one class only, " + excerpt(images.classes[only].name) : "no class"));
}

ImageDataOptions image_data_options(const TrainOptions& options) {
  const ImageSourceOptions& source = options.source;
  return {.class_list = source.classes,
          .val_labels = source.val_labels,
          .labels = source.labels,
          .label_column = source.label_column,
          .class_order = source.class_order.value_or(""),
          .decoding = {options.language.text.encoding, options.reading},
          .shard_cache_bytes = source.shard_cache.empty()
                                   ? default_shard_cache_bytes
                                   : bytes_of_size("--shard-cache", source.shard_cache)};
}

std::int64_t cache_bytes(const ImageOptions& images) {
  const std::int64_t bytes = bytes_of_size("--cache", images.cache);
  if (bytes == 0 || !images.fast_decode) return bytes;
  throw InputError("--cache keeps exactly decoded images; give it or --fast-decode, not both");
}

namespace {

std::string default_images(const ImageFiles& files, const TrainOptions& options) {
  if (files.download) return files.download().string();
  throw InputError("the " + options.app +
                   " app needs --data: a folder with a subfolder for each class, or one with train "
                   "and val folders of that kind");
}

Json describe_with_classes(const ImageFiles& files, const TrainOptions& options,
                           const std::vector<ImageClass>& classes) {
  cache_bytes(options.images);
  ModelDescription model = files.describe ? files.describe(options) : ModelDescription();
  model.set_classes(classes);
  return json_of(model);
}

/// What the name of one split's shards or folder says, as `val-0.tar`, `test/0.tar` and `val` do.
layouts::SplitRole role_in_name(std::string_view source) {
  while (source.ends_with('/')) source.remove_suffix(1);
  const bool is_shard = has_shard_name(source);
  const layouts::NameMeaning folder(last_part(is_shard ? folder_part(source) : source));
  if (folder.is_split()) return folder.role;
  layouts::SplitRole role = layouts::SplitRole::none;
  for (const std::string& word : layouts::name_words(is_shard ? shard_stem(source) : "")) {
    if (const layouts::NameMeaning meaning(word); meaning.is_split()) role = meaning.role;
  }
  return role;
}

Data open_images(const ImageFiles& files, const TrainOptions& options,
                 const ModelDescription& weights) {
  const Json& saved = json_of(weights);
  describe_with_classes(files, options, {});  // wrong options are refused before a long listing
  const std::string source =
      options.data.empty() ? default_images(files, options) : set_credentials_aside(options.data);
  ImageDataOptions wanted = image_data_options(options);
  Json pixels = Json::object();
  set_pixel_reading(pixels, options.source, saved);
  wanted.pixel_reading = pixel_reading_of(pixels);
  // `profile` evaluates nothing, but forecasts the room that the set takes on a device.
  wanted.wants_val = !options.no_eval || options.data_on_device;
  wanted.needs_val = options.val_split == 0 && options.val_data.empty();
  if (!options.val_data.empty()) wanted.val_labels.clear();
  ImageData images = open_images_with(options, source, wanted);
  const bool needs_train = files.needs_training_set;
  if (const auto role = role_in_name(source); !needs_train && !images.val && is_held_out(role)) {
    images.val = std::exchange(images.train, nullptr);
    images.val_is_test = role == layouts::SplitRole::test;
  }
  if (!images.train && (needs_train || !images.val)) {
    throw InputError(source + " has no training images; put them in a folder named train");
  }
  Json model = describe_with_classes(files, options, images.classes);
  model.update(pixels);
  Data data = data_of(images, source, model, options.source.manifest);
  data.model = described(std::move(model));
  if (images.train && options.reading != ReadingRules::version_1) {
    refuse_single_class(images, source);
    refuse_unknown_order(saved, images.classes, options.source, source);
    refuse_flat_images(*data.train, source);
  }
  return data;
}

Data open_image_part(const ImageFiles& files, const TrainOptions& options,
                     const ModelDescription& saved, const std::string& source, Part part) {
  const Json& model = json_of(saved);
  const bool is_test = part == Part::val || part == Part::test;
  std::string from = options.data.empty() ? source : options.data;
  if (from.empty() || from == downloaded_data) from = default_images(files, options);
  ImageDataOptions wanted = image_data_options(options);
  if (model.contains("class_names")) wanted.classes = classes_of(model);
  wanted.pixel_reading = pixel_reading_of(model);
  wanted.wants_train = !is_test;
  wanted.wants_val = is_test;
  wanted.prefers_test = part == Part::test;
  const ImageData images = open_images_with(options, from, wanted);
  const std::size_t classes = model.at("classes");
  if (images.classes.size() != classes) {
    throw InputError(fmt::format(
        "{} has {} classes, but the model has {} and no names for them; pass --classes with a "
        "line for each of the model's, such as synset_words.txt",
        from, images.classes.size(), classes));
  }
  refuse_unknown_order(model, images.classes, options.source, from);
  return data_of(images, from, model, options.source.manifest);
}

DatasetPtr open_image_inputs(const TrainOptions& options, const ModelDescription& model,
                             const std::filesystem::path& file) {
  return with_pixel_reading(
      names_shards(file) ? images_in_shards(file, image_data_options(options).shard_cache_bytes)
                         : image_files({file}),
      json_of(model));
}

}  // namespace

}  // namespace millrace::detail

millrace::DataSource millrace::image_source(const ImageFiles& files) {
  const auto placeholder = [files](const TrainOptions& options) {
    return detail::described(detail::describe_with_classes(files, options, {{"0"}, {"1"}}));
  };
  return {.open = std::bind_front(detail::open_images, files),
          .open_part = std::bind_front(detail::open_image_part, files),
          .open_inputs = detail::open_image_inputs,
          .placeholder = placeholder,
          .hold_out = HoldOut::by_class,
          .validates_on_test = true,
          .reads_inputs_whole = false};
}
