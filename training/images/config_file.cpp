#include <algorithm>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/json.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/io/text_file.hpp>
#include <millrace/training/images/config_file.hpp>

namespace millrace::detail {

ConfigFile::ConfigFile(std::filesystem::path file)
    : file_(std::move(file)),
      object_(std::make_shared<nlohmann::json>(json_or_null(read_text_file(file_, 16)))) {
  if (object_->is_object()) return;
  throw InputError(file_.string() +
                   " is not a JSON object; download or save it again, or move it away if it is not "
                   "the model's");
}

const nlohmann::json* ConfigFile::find(const std::string& key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

std::vector<std::string> ConfigFile::keys() const {
  std::vector<std::string> names;
  for (const auto& item : object_->items()) {
    if (!item.value().is_null()) names.push_back(item.key());
  }
  return names;
}

ConfigFile ConfigFile::object(const std::string& key) const {
  const auto* value = find(key);
  if (value != nullptr && !value->is_object()) refuse_value(key, "an object");
  ConfigFile inner = *this;
  inner.object_ = value != nullptr ? std::shared_ptr<const nlohmann::json>(object_, value)
                                   : std::make_shared<nlohmann::json>(nlohmann::json::object());
  return inner;
}

std::string ConfigFile::text(const std::string& key, const std::string& usual) const {
  const auto* value = find(key);
  if (value == nullptr) return usual;
  if (!value->is_string()) refuse_value(key, "text");
  return value->get<std::string>();
}

bool ConfigFile::flag(const std::string& key, bool usual) const {
  const auto* value = find(key);
  if (value == nullptr) return usual;
  if (!value->is_boolean()) refuse_value(key, "true or false");
  return value->get<bool>();
}

double ConfigFile::number(const std::string& key, double usual) const {
  const auto* value = find(key);
  if (value == nullptr) return usual;
  if (!value->is_number()) refuse_value(key, "a number");
  return value->get<double>();
}

std::vector<double> ConfigFile::numbers(const std::string& key, std::vector<double> usual) const {
  const auto* value = find(key);
  if (value == nullptr) return usual;
  if (value->is_number()) return {value->get<double>()};
  if (!value->is_array() || !std::ranges::all_of(*value, &nlohmann::json::is_number)) {
    refuse_value(key, "a list of numbers");
  }
  return value->get<std::vector<double>>();
}

std::string ConfigFile::shown(const std::string& key) const {
  const auto ascii = [](const nlohmann::json& value) {
    if (!std::ranges::all_of(value, &nlohmann::json::is_primitive)) return std::string("nested");
    const std::string text = value.dump(-1, ' ', true);
    return text.size() > 60 ? text.substr(0, 60) + "..." : text;
  };
  const auto* value = find(key);
  return ascii(key) + " is " + (value != nullptr ? ascii(*value) : "missing");
}

void ConfigFile::refuse_value(const std::string& key, const std::string& wanted) const {
  refuse(file_, "{}, but must be {}; correct it", shown(key), wanted);
}

}  // namespace millrace::detail
