#include <algorithm>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/formats/class_list.hpp>
#include <millrace/datasets/formats/class_map.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>
#include <millrace/datasets/io/text_file.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

std::vector<ImageClass> numbered_classes(std::int64_t count) {
  std::vector<ImageClass> classes(count);
  for (std::int64_t i = 0; i < count; ++i) classes[i].name = std::to_string(i);
  return classes;
}

std::optional<std::vector<ImageClass>> in_number_order(std::vector<ImageClass> classes) {
  constexpr std::string_view digits = "0123456789";
  if (classes.empty()) return std::nullopt;
  const std::string prefix = classes[0].name.substr(0, classes[0].name.find_first_of(digits));
  const auto number_of = [&](const ImageClass& one) -> std::optional<std::int64_t> {
    if (!one.name.starts_with(prefix)) return std::nullopt;
    const std::string_view rest = std::string_view(one.name).substr(prefix.size());
    return whole_number(rest.substr(0, rest.find_first_not_of(digits)));
  };
  if (!std::ranges::all_of(classes, [&](auto& one) { return number_of(one).has_value(); })) {
    return std::nullopt;
  }
  std::ranges::stable_sort(classes, {}, number_of);
  return classes;
}

ClassMap::ClassMap(std::vector<ImageClass> classes, std::string origin)
    : classes_(std::move(classes)), origin_(std::move(origin)) {
  for (std::int32_t label = 0; label < std::ssize(classes_); ++label) {
    const std::string& name = classes_[label].name;
    if (const auto [entry, is_new] = labels_.emplace(name, label); !is_new) entry->second = -1;
    if (const auto number = whole_number(name)) by_number_.emplace(*number, label);
  }
  for (const auto& one : classes_) labels_.emplace(composed(one.name), labels_.at(one.name));
  if (by_number_.size() != classes_.size()) by_number_.clear();
}

ClassMap ClassMap::choose(const ImageDataOptions& options, std::vector<ImageClass> own) {
  if (!options.classes.empty()) return {options.classes, "the model"};
  if (!options.class_list.empty()) {
    const std::string text =
        read_text_file(options.class_list, max_class_list_mebibytes, options.decoding);
    return {parse_class_list(text, options.class_list, own), options.class_list.string()};
  }
  if (auto numbered = options.class_order.empty() ? std::nullopt : in_number_order(own)) {
    own = std::move(*numbered);
    if (options.class_order == "text") std::ranges::sort(own, {}, &ImageClass::name);
  }
  return {std::move(own), "the training set"};
}

std::optional<ClassMap> ClassMap::given_by(const ImageDataOptions& options,
                                           const std::vector<std::string>& folders) {
  if (options.classes.empty() && options.class_list.empty()) return std::nullopt;
  std::vector<ImageClass> own(folders.size());
  for (std::size_t i = 0; i < own.size(); ++i) own[i].name = folders[i];
  return choose(options, std::move(own));
}

bool ClassMap::contains(std::string_view name) const {
  return labels_.contains(name) || labels_.contains(composed(name));
}

std::int32_t ClassMap::label_of_name(std::string_view name, const fs::path& place) const {
  auto found = labels_.find(name);
  if (found == labels_.end()) found = labels_.find(composed(name));
  if (found == labels_.end()) {
    refuse(place, "the class {} is not among the {} of {} ({}); rename it or remove it",
           excerpt(name), classes_.size(), origin_, some_of(classes_, &ImageClass::name));
  }
  if (found->second < 0) {
    refuse(place, "{} has several classes called {}; give each a name of its own", origin_,
           excerpt(name));
  }
  return found->second;
}

std::int32_t ClassMap::label_of_number(std::int64_t number, const fs::path& place) const {
  if (!by_number_.empty()) {
    const auto found = by_number_.find(number);
    return found != by_number_.end() ? found->second : label_of_name(std::to_string(number), place);
  }
  if (number >= std::ssize(classes_)) {
    refuse(place,
           "has the label {}, but {} has {} classes, which count from 0; correct the labels, or "
           "give the class list that they refer to",
           number, origin_, classes_.size());
  }
  return static_cast<std::int32_t>(number);
}

void ClassMap::relabel(std::span<std::int32_t> labels, const std::vector<ImageClass>& own,
                       const fs::path& place) const {
  if (own == classes_) return;
  std::map<std::int32_t, std::int32_t> seen{{-1, -1}};
  for (std::int32_t& label : labels) {
    const auto [entry, is_new] = seen.try_emplace(label);
    if (is_new) {
      entry->second =
          own.empty() ? label_of_number(label, place) : label_of_name(own.at(label).name, place);
    }
    label = entry->second;
  }
}

}  // namespace millrace::detail
