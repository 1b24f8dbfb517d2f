// How an app takes saved ResNets and ViTs.

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/models/weight_import.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/image_models.hpp>
#include <millrace/training/images/image_source.hpp>
#include <millrace/training/images/model_family.hpp>
#include <millrace/training/images/outside_model.hpp>
#include <millrace/training/images/pixel_reading.hpp>
#include <millrace/training/images/tensor_names.hpp>

namespace millrace::detail {
namespace {

void settle_input(SavedModel& saved, const TrainOptions& options) {
  Json& model = saved.about.model;
  Json unsupported = model.value(unsupported_key, Json::object());
  if (options.images.interpolation) {
    model["interpolation"] = *options.images.interpolation;
    unsupported.erase("--interpolation");
  }
  if (options.images.eval_size) {
    set_eval_size(model, *options.images.eval_size);
    unsupported.erase("--eval-size");
  }
  if (options.images.eval_resize) {
    model["eval_resize"] = *options.images.eval_resize;
    model.erase("crop_mode");
    unsupported.erase("--eval-resize");
  }
  if (options.images.crop_mode) model["crop_mode"] = *options.images.crop_mode;
  if (options.images.views) model["views"] = std::stoi(*options.images.views);
  if (unsupported.empty()) return;
  refuse(saved.file, "{}; to use it all the same, pass {}", unsupported.front().get<std::string>(),
         unsupported.begin().key());
}

[[noreturn]] void refuse_head(const SavedModel& saved, const std::string& head) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : saved.state.weights) {
    if (is_of_head(name)) names.push_back(name);
  }
  throw InputError(fmt::format(
      "{} has {}; train a new head with --init", saved.file.string(),
      names.empty() ? "no head (" + head + ".weight)"
                    : "a head that is not one linear layer with a bias (" + some_of(names) + ")"));
}

/// Whether the list can be read as a name for each output in turn.
bool renames_outputs(const std::vector<ImageClass>& listed,
                     const std::vector<ImageClass>& classes) {
  if (listed.size() != classes.size()) return false;
  std::set<std::string> names;
  for (const ImageClass& one : classes) names.insert(one.name);
  for (std::size_t i = 0; i < listed.size(); ++i) {
    if (listed[i].name != classes[i].name && names.contains(listed[i].name)) return false;
  }
  return true;
}

void apply_class_list(SavedModel& saved, const TrainOptions& options) {
  Json& model = saved.about.model;
  const std::vector<ImageClass> listed =
      read_class_list(options.source.classes, {options.language.text.encoding, options.reading});
  std::vector<ImageClass> classes = classes_of(model);
  if (!model.contains("class_names")) {
    if (listed.size() != classes.size()) {
      throw InputError(fmt::format("{} lists {} classes, but the model has {}",
                                   options.source.classes, listed.size(), classes.size()));
    }
    classes = listed;
  } else if (saved.is_from_outside() && renames_outputs(listed, classes)) {
    classes = listed;
  } else {
    for (ImageClass& one : classes) {
      const auto found = std::ranges::find(listed, one.name, &ImageClass::name);
      if (found != listed.end()) one = *found;
    }
  }
  set_classes(model, classes);
}

/// A config names classes for people, and the data may have other names for them.
void name_classes_as_in_data(Json& model, const TrainOptions& options) {
  ImageDataOptions wanted = image_data_options(options);
  wanted.wants_train = false;
  if (wanted.class_order.empty()) wanted.class_order = "number";
  std::vector<ImageClass> of_data;
  try {
    of_data = open_images_with(options, options.data, wanted).classes;
  } catch (const InputError&) {
    return;  // it may open with the model's classes, and else fails again
  }
  if (of_data.empty()) return;
  const auto classes = named_as_in_data(classes_of(model), of_data, wanted.class_order == "number");
  if (is_synset_class(of_data[0]) && std::ranges::none_of(classes, is_synset_class)) {
    throw InputError(options.data +
                     " has synsets for classes, and the model has other names; pass --classes with "
                     "a line for each of the model's, such as synset_words.txt");
  }
  set_classes(model, classes);
}

bool is_for_other_classes(const SavedModel& saved, const Json& model) {
  const Json& theirs = saved.about.model;
  if (!theirs.contains("class_names") || theirs.at("classes") != model.at("classes")) return false;
  const std::vector<ImageClass> wanted = classes_of(model);
  std::vector<ImageClass> classes = classes_of(theirs);
  if (saved.is_from_outside()) classes = named_as_in_data(std::move(classes), wanted, true);
  return !std::ranges::equal(classes, wanted, {}, &ImageClass::name, &ImageClass::name);
}

/// What the user may not have meant to change.
std::string changes_of_input(const Json& theirs, const Json& model) {
  std::string text;
  const bool is_known = theirs.contains("class_names") || theirs.contains(configured_key);
  if (is_known &&
      (theirs.at("mean") != model.at("mean") || theirs.at("deviation") != model.at("deviation"))) {
    text = fmt::format(
        "\n  They were trained with the mean {} and the deviation {}; see --mean and --deviation.",
        theirs.at("mean").dump(), theirs.at("deviation").dump());
  }
  return text;
}

class ImageWeights final : public WeightFormat {
 public:
  ImageWeights(TrainOptions recipe, bool small_images, std::vector<std::string> shared_with)
      : recipe_(std::move(recipe)),
        small_images_(small_images),
        shared_with_(std::move(shared_with)) {}

  bool takes_models_of(const std::string& app) const override {
    return std::ranges::count(shared_with_, app) > 0;
  }
  void check_config(const FindFile& beside) const override { read_model_config(beside); }
  std::optional<SavedModel> import_file(const std::filesystem::path& file,
                                        const WeightFile& content, const FindFile& beside,
                                        bool is_named) const override;
  Weights start_from(const SavedModel& saved, const Json& model, std::uint64_t seed,
                     std::string& report) const override;
  void amend(SavedModel& saved, const TrainOptions& options) const override;
  std::string head(const Json& model) const override { return family_of_model(model).head(); }
  bool export_folder(const SavedModel& saved, const std::filesystem::path& folder) const override {
    return family_of_model(saved.about.model).export_folder(saved, folder);
  }

 private:
  TrainOptions recipe_;
  bool small_images_;
  std::vector<std::string> shared_with_;
};

std::optional<SavedModel> ImageWeights::import_file(const std::filesystem::path& file,
                                                    const WeightFile& content,
                                                    const FindFile& beside, bool is_named) const {
  const std::optional<ModelConfig> config = read_model_config(beside);
  try {
    SavedModel saved = load_outside_model(file, content, config, recipe_);
    // An app that is named checks the tensors when it takes them.
    if (!is_named) {
      const ModelFamily& family = family_of_model(saved.about.model);
      if (family.is_for_small_images(saved.about.model) != small_images_) return std::nullopt;
      const Weights& weights = saved.state.weights;
      const bool has_head =
          std::ranges::any_of(weights, [](const auto& one) { return is_of_head(one.first); });
      import_weights(family.build(saved.about.model).parameters, weights, 0,
                     has_head ? std::vector<std::string>{} : std::vector{family.head()});
    }
    if (config && !config->assumed.empty()) notice(config->assumed);
    return saved;
  } catch (const InputError& error) {
    refuse(file, error.what());
  }
}

Weights ImageWeights::start_from(const SavedModel& saved, const Json& model, std::uint64_t seed,
                                 std::string& report) const {
  const ModelFamily& family = family_of_model(model);
  const Json& theirs = saved.about.model;
  const Model network = family.build(model);
  const bool has_other_classes = is_for_other_classes(saved, model);

  // A plug-in of the run that saved them may have added tensors. The model that is built takes
  // those, or refuses them.
  Weights given;
  Weights added;
  const Model plain = family.build(theirs);
  std::vector<std::string> replaceable{family.head()};
  for (const auto& [name, tensor] : saved.state.weights) {
    const bool is_added =
        !saved.is_from_outside() &&
        std::ranges::count(plain.parameters.entries(), name, &Parameters::Entry::name) == 0;
    if (!is_added && is_of_head(name)) {
      if (has_other_classes) continue;
      replaceable.push_back(name);
    }
    (is_added ? added : given)[name] = tensor;
  }
  const std::string adapted = family.adapt(saved, model, given, replaceable);
  if (given.empty() && !added.empty()) return added;  // the whole model is the plug-in's
  try {
    WeightImport result = import_weights(network.parameters, std::move(given), seed, replaceable);
    report = "  " + result.report() +
             (has_other_classes ? "\n  The saved head is for other classes." : "") +
             changes_of_input(theirs, model) + adapted;
    result.weights.merge(added);
    return std::move(result.weights);
  } catch (const InputError& error) {
    std::string cure;
    if (family.name_of(theirs) != family.name_of(model))
      cure = "; try --model " + family.name_of(theirs);
    for (const auto& [key, flag] :
         {std::pair{"width", "--width"}, {"layers", "--layers"}, {"patch_size", "--patch-size"}}) {
      if (theirs.contains(key) && theirs.at(key) != model.at(key))
        cure += fmt::format("; try {} {}", flag, theirs.at(key).dump());
    }
    refuse(saved.file, error.what() + cure);
  }
}

void ImageWeights::amend(SavedModel& saved, const TrainOptions& options) const {
  Json& model = saved.about.model;
  const ModelFamily& family = family_of_model(model);
  set_pixel_reading(model, options.source);
  Weights& weights = saved.state.weights;
  // An extension may change the model, which then checks the weights itself.
  if (!has_extensions(options)) {
    if (!weights.contains(family.head() + ".weight")) refuse_head(saved, family.head());
    const bool was_trained_here = !saved.is_from_outside() && !model.contains(configured_key) &&
                                  model.contains("class_names");
    if (model.at("classes") == 1 && !was_trained_here) {
      refuse(saved.file,
             "its head has one output, as for a regression, but Millrace chooses among classes; "
             "train a new head with --init");
    }
    try {
      weights = import_weights(family.build(model).parameters, std::move(weights), 0, {}).weights;
    } catch (const InputError& error) {
      refuse(saved.file, error.what());
    }
  }
  settle_input(saved, options);
  family.amend(saved, options);
  if (!options.source.classes.empty()) {
    apply_class_list(saved, options);
  } else if (saved.is_from_outside() && model.contains("class_names") && !options.data.empty()) {
    name_classes_as_in_data(model, options);
  }
}

}  // namespace
}  // namespace millrace::detail

std::shared_ptr<const millrace::detail::WeightFormat> millrace::image_weights(
    const TrainOptions& recipe, bool small_images, std::vector<std::string> shared_with) {
  return std::make_shared<detail::ImageWeights>(recipe, small_images, std::move(shared_with));
}
