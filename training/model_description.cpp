#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/training/detail/description_json.hpp>

namespace millrace {

using detail::Json;

ModelDescription::ModelDescription() = default;
ModelDescription::ModelDescription(const ModelDescription& other)
    : tree_(std::make_unique<Tree>(other.tree())) {}
ModelDescription::ModelDescription(ModelDescription&& other) noexcept = default;
ModelDescription::~ModelDescription() = default;

ModelDescription& ModelDescription::operator=(ModelDescription other) noexcept {
  tree_ = std::move(other.tree_);
  return *this;
}

ModelDescription::Tree& ModelDescription::tree() {
  if (!tree_) tree_ = std::make_unique<Tree>();
  return *tree_;
}

const ModelDescription::Tree& ModelDescription::tree() const {
  static const Tree none;
  return tree_ ? *tree_ : none;
}

bool ModelDescription::empty() const {
  return tree().json.is_null();
}

bool ModelDescription::has(const std::string& key) const {
  return tree().json.contains(Json::json_pointer("/" + key));
}

template <class T>
T ModelDescription::get(const std::string& key) const {
  try {
    return tree().json.at(Json::json_pointer("/" + key)).get<T>();
  } catch (const Json::exception& error) {
    throw InputError("the model's description has no usable '" + key + "' (" + error.what() + ")");
  }
}

void ModelDescription::set(const std::string& key, const Value& value) {
  std::visit([&](const auto& held) { tree().json[Json::json_pointer("/" + key)] = held; }, value);
}

template bool ModelDescription::get(const std::string&) const;
template int ModelDescription::get(const std::string&) const;
template std::int64_t ModelDescription::get(const std::string&) const;
template double ModelDescription::get(const std::string&) const;
template std::string ModelDescription::get(const std::string&) const;
template std::vector<std::int64_t> ModelDescription::get(const std::string&) const;
template std::vector<double> ModelDescription::get(const std::string&) const;
template std::vector<std::string> ModelDescription::get(const std::string&) const;

std::int64_t ModelDescription::class_count() const {
  return has("classes") ? get<std::int64_t>("classes") : 0;
}

std::vector<ImageClass> ModelDescription::classes() const {
  return empty() ? std::vector<ImageClass>{} : detail::classes_of(tree().json);
}

void ModelDescription::set_classes(const std::vector<ImageClass>& classes) {
  detail::set_classes(tree().json, classes);
}

namespace detail {

ModelDescription described(Json json) {
  ModelDescription model;
  json_of(model) = std::move(json);
  return model;
}

std::string target_of(const Json& model) {
  return model.contains("target") && model["target"].is_string() ? model["target"] : "";
}

std::vector<std::string> feature_names_of(const Json& model) {
  std::vector<std::string> names;
  for (const Json& name : model.value("features", Json())) {
    if (name.is_string()) names.push_back(name);
  }
  return names;
}

std::vector<ImageClass> classes_of(const Json& model) {
  std::vector<ImageClass> classes;
  for (const Json& one : model.value("class_names", Json::array())) {
    classes.push_back({one.at(0), one.at(1)});
  }
  const std::size_t count = model.value("classes", 0);
  while (classes.size() < count) classes.push_back({std::to_string(classes.size())});
  return classes;
}

void set_classes(Json& model, const std::vector<ImageClass>& classes) {
  Json names = Json::array();
  for (const auto& [name, description] : classes) names.push_back(Json::array({name, description}));
  model["classes"] = classes.size();
  // As a checkpoint gives them back: a folder's name need not be UTF-8.
  model["class_names"] = Json::parse(names.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace detail

}  // namespace millrace
