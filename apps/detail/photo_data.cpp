// How the `cifar` and `imagenet` apps open their data.

#include <format>
#include <utility>

#include <millrace/apps/detail/extensions.hpp>
#include <millrace/apps/detail/photo_app.hpp>
#include <millrace/apps/detail/pixel_reading.hpp>

namespace millrace::detail {

ImageDataOptions image_data_options(const ImageSourceOptions& source, TextDecoding decoding) {
  return {.class_list = source.classes,
          .val_labels = source.val_labels,
          .labels = source.labels,
          .label_column = source.label_column,
          .class_order = source.class_order.value_or(""),
          .decoding = std::move(decoding)};
}

Data PhotoApp::load(const TrainOptions& options, const Json& saved) const {
  describe(options, {});  // wrong options are refused before a long listing
  Data data{.source = options.data.empty() ? own_data().string() : options.data};
  ImageDataOptions wanted =
      image_data_options(options.source, {options.language.text.encoding, options.reading});
  wanted.wants_val = !options.no_eval;
  const auto extensions = extensions_of(options.plugins, options.extensions);
  ImageData images;
  try {
    images = open_images_with(extensions, data.source, wanted);
  } catch (const InputError& error) {
    // Kaggle's sets come with an unlabelled test folder, which a run with --val-split can do
    // without.
    if (options.val_split == 0 || !std::exchange(wanted.wants_val, false)) throw;
    images = open_images_with(extensions, data.source, wanted);
    notice(std::string("There will be no test scores: ") + error.what());
  }
  if (!images.train) {
    throw InputError(data.source + " has no training images; put them in a folder named train");
  }
  data.fingerprint = images.fingerprint;
  data.left_out = images.left_out;
  data.model = describe(options, images.classes);
  set_pixel_reading(data.model, options.source, saved);
  data.train = with_pixel_reading(images.train, data.model);
  data.val = with_pixel_reading(images.val, data.model);
  data.test = with_pixel_reading(images.test, data.model);
  if (options.reading != ReadingRules::version_1) refuse_flat_images(*data.train, data.source);
  return data;
}

Data PhotoApp::placeholder(const TrainOptions& options) const {
  return {.model = describe(options, {{"0"}, {"1"}})};
}

Data PhotoApp::load_part(const UseOptions& options, const Json& model, const std::string& source,
                         Part part) const {
  const bool is_test = part == Part::val || part == Part::test;
  std::string from = options.data.empty() ? source : options.data;
  if (from.empty()) from = own_data().string();
  ImageDataOptions wanted =
      image_data_options(options.source, {options.text.encoding, options.reading});
  if (model.contains("class_names")) wanted.classes = classes_of(model);
  wanted.wants_train = !is_test;
  wanted.wants_val = is_test;
  wanted.prefers_test = part == Part::test;
  const ImageData images =
      open_images_with(extensions_of(options.plugins, options.extensions), from, wanted);
  const std::size_t classes = model.at("classes");
  if (images.classes.size() != classes) {
    throw InputError(std::format(
        "{} has {} classes, but the model has {} and no names for them; pass --classes with a "
        "line for each of the model's, such as synset_words.txt",
        from, images.classes.size(), classes));
  }
  return {.source = from,
          .fingerprint = images.fingerprint,
          .train = with_pixel_reading(images.train, model),
          .val = with_pixel_reading(images.val, model),
          .test = with_pixel_reading(images.test, model),
          .left_out = images.left_out};
}

DatasetPtr PhotoApp::load_inputs(const UseOptions& /*options*/, const Json& model,
                                 const std::filesystem::path& file) const {
  return with_pixel_reading(image_files({file}), model);
}

}  // namespace millrace::detail
