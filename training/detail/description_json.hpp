// A `ModelDescription` as the JSON that a checkpoint stores.
#pragma once

#include <vector>

#include <nlohmann/json.hpp>

#include <millrace/training/model_description.hpp>

namespace millrace {

struct ModelDescription::Tree {
  /// Null while it is empty.
  nlohmann::ordered_json json;
};

namespace detail {

using Json = nlohmann::ordered_json;

inline Json& json_of(ModelDescription& model) {
  return model.tree().json;
}
inline const Json& json_of(const ModelDescription& model) {
  return model.tree().json;
}
ModelDescription described(Json json);

/// The columns of a table's model. Another app's keys of these names may hold anything.
std::string target_of(const Json& model);
std::vector<std::string> feature_names_of(const Json& model);

/// As the members of `ModelDescription`.
std::vector<ImageClass> classes_of(const Json& model);
void set_classes(Json& model, const std::vector<ImageClass>& classes);

}  // namespace detail

}  // namespace millrace
