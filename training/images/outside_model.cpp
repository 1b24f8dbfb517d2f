#include <algorithm>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/images/model_family.hpp>
#include <millrace/training/images/outside_model.hpp>
#include <millrace/training/images/tensor_names.hpp>

namespace millrace::detail {
namespace {

/// ImageNet's outputs are in the order of their synsets.
bool are_imagenet_classes(const std::vector<ImageClass>& classes) {
  return classes.size() == 1000 && classes.front().name.starts_with("tench") &&
         classes.back().name.starts_with("toilet");
}

void rename_class(ImageClass& one, std::string name) {
  if (one.description.empty()) one.description = one.name;
  one.name = std::move(name);
}

}  // namespace

const Shape* shape_in(const Weights& weights, const std::string& name, int rank) {
  const auto found = weights.find(name);
  if (found == weights.end()) return nullptr;
  const Shape& shape = found->second.shape;
  return shape.rank() == rank && shape.elements() > 0 ? &shape : nullptr;
}

SavedModel load_outside_model(const std::filesystem::path& file, const WeightFile& content,
                              const std::optional<ModelConfig>& config,
                              const TrainOptions& recipe) {
  if (!content.skipped.empty()) {
    throw InputError(
        fmt::format("{} holds integers, which no tensor of a plain ResNet or ViT does; choose "
                    "weights that are neither quantised nor masked",
                    excerpt(content.skipped[0])));
  }
  const ModelFamily& family = config                                      ? *config->family
                              : content.weights.contains("whiten.weight") ? airbench_family()
                              : has_class_token(content.weights)          ? vit_family()
                                                                          : resnet_family();
  SavedModel saved{file, {family.with_own_names(content.weights)}};
  const Weights& weights = saved.state.weights;
  About& about = saved.about;
  about.model = described_input(recipe.images);
  family.describe_weights(weights, about.model);
  // A backbone has no head, which only --init can do without.
  const Shape* head = shape_in(weights, family.head() + ".weight", 2);
  about.model["classes"] = head != nullptr ? (*head)[0] : 1;
  if (config) config->apply(weights, about.model);
  if (std::vector<ImageClass> classes = classes_of(about.model); are_imagenet_classes(classes)) {
    // These names list synonyms, and of a description only the first is printed.
    for (ImageClass& one : classes) rename_class(one, one.name);
    set_classes(about.model, classes);
  }
  return saved;
}

bool is_synset_class(const ImageClass& one) {
  return one.name.size() == 9 && one.name[0] == 'n' && whole_number(one.name.substr(1));
}

std::vector<ImageClass> named_as_in_data(std::vector<ImageClass> configured,
                                         const std::vector<ImageClass>& of_data,
                                         bool numbers_are_indices) {
  std::set<std::string> names;
  for (const ImageClass& one : configured) names.insert(one.name);
  if (std::ranges::any_of(of_data, [&](const auto& one) { return names.contains(one.name); })) {
    return configured;
  }
  const bool are_numbers = std::ranges::all_of(
      of_data, [](const auto& one) { return whole_number(one.name).has_value(); });
  if (are_numbers && numbers_are_indices) {
    for (std::size_t i = 0; i < configured.size(); ++i)
      rename_class(configured[i], std::to_string(i));
    // The data may write 7 as 007.
    for (const ImageClass& one : of_data) {
      const std::int64_t index = whole_number(one.name).value_or(0);
      if (index < std::ssize(configured)) configured[index].name = one.name;
    }
  } else if (of_data.size() == configured.size() &&
             (are_numbers || (are_imagenet_classes(configured) &&
                              std::ranges::all_of(of_data, is_synset_class)))) {
    for (std::size_t i = 0; i < configured.size(); ++i)
      rename_class(configured[i], of_data[i].name);
  }
  return configured;
}

}  // namespace millrace::detail
