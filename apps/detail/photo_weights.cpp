// How the `cifar` and `imagenet` apps take saved weights.

#include <algorithm>
#include <format>
#include <utility>

#include <millrace/apps/detail/photo_app.hpp>
#include <millrace/apps/detail/pixel_reading.hpp>
#include <millrace/apps/detail/resnet_description.hpp>
#include <millrace/apps/detail/saved_model.hpp>
#include <millrace/models/weight_import.hpp>

namespace millrace::detail {

Weights PhotoApp::start_from(const SavedModel& saved, const Json& model, std::uint64_t seed,
                             std::string& report) const {
  Weights given = saved.state.weights;
  const Json& theirs = saved.about.model;
  const auto names = [](const Json& of) {
    std::vector<std::string> list;
    for (const ImageClass& one : classes_of(of)) list.push_back(one.name);
    return list;
  };
  const bool has_other_classes = theirs.contains("class_names") &&
                                 theirs.at("classes") == model.at("classes") &&
                                 names(theirs) != names(model);
  if (has_other_classes)
    std::erase_if(given, [](const auto& one) { return name_matches("fc", one.first); });

  std::vector<std::string> replaceable{"fc"};
  if (theirs.at("small_stem") != model.at("small_stem")) replaceable.emplace_back("conv1");
  try {
    WeightImport result = import_weights(resnet(resnet_options(model, {})).parameters,
                                         std::move(given), seed, replaceable);
    report = result.report() + (has_other_classes ? "\nThe saved head is for other classes." : "");
    if (theirs.contains("class_names") && (theirs.at("mean") != model.at("mean") ||
                                           theirs.at("deviation") != model.at("deviation"))) {
      report += std::format(
          "\nThey were trained with the mean {} and the deviation {}; see --mean and --deviation.",
          theirs.at("mean").dump(), theirs.at("deviation").dump());
    }
    return std::move(result.weights);
  } catch (const InputError& error) {
    std::string cure;
    for (const auto& [key, flag] : {std::pair{"depth", "--model resnet"}, {"width", "--width "}}) {
      if (theirs.at(key) != model.at(key))
        cure += std::format("; try {}{}", flag, theirs.at(key).dump());
    }
    throw InputError(saved.file.string() + ": " + error.what() + cure);
  }
}

Json PhotoApp::describe_weights(const Weights& weights) const {
  TrainOptions options = recipe("");
  complete(options);
  return describe_resnet(weights, options);
}

void PhotoApp::amend(SavedModel& saved, const UseOptions& options) const {
  Json& model = saved.about.model;
  refuse_option(options.decimal != "auto", "--decimal", {.app = options.app});
  set_pixel_reading(model, options.source);
  if (options.eval_size) {
    // The border that the crop cuts off keeps its share.
    model["eval_resize"] = *options.eval_size * model.at("eval_resize").get<std::int64_t>() /
                           model.at("eval_size").get<std::int64_t>();
    model["eval_size"] = *options.eval_size;
  }
  if (options.eval_resize) model["eval_resize"] = *options.eval_resize;

  if (!options.source.classes.empty()) {
    const std::vector<ImageClass> listed = read_class_list(options.source.classes);
    std::vector<ImageClass> classes = classes_of(model);
    if (model.contains("class_names")) {
      for (ImageClass& one : classes) {
        const auto found = std::ranges::find(listed, one.name, &ImageClass::name);
        if (found != listed.end()) one = *found;
      }
    } else if (listed.size() == classes.size()) {
      classes = listed;
    } else {
      throw InputError(std::format("{} lists {} classes, but the model has {}",
                                   options.source.classes, listed.size(), classes.size()));
    }
    set_classes(model, classes);
  }
  try {
    saved.state.weights = import_weights(resnet(resnet_options(model, {})).parameters,
                                         std::move(saved.state.weights), 0, {})
                              .weights;
  } catch (const InputError& error) {
    throw InputError(saved.file.string() + ": " + error.what());
  }
}

}  // namespace millrace::detail
