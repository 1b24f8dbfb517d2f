#include <type_traits>

#include <fmt/format.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/training/detail/app.hpp>
#include <millrace/training/detail/option_table.hpp>
#include <millrace/training/detail/resume.hpp>
#include <millrace/training/options.hpp>

namespace millrace {
namespace {

// Each gives the empty text for a value that is not set.

std::string toml_value(const std::string& text) {
  return text.empty() ? "" : detail::quoted_string(text);
}

template <class T>
  requires std::is_arithmetic_v<T>
std::string toml_value(T number) {
  return fmt::format("{}", number);
}

template <class T>
std::string toml_value(const std::optional<T>& value) {
  return value ? toml_value(*value) : "";
}

template <class T>
std::string toml_value(const std::vector<T>& values) {
  std::string list;
  for (const T& value : values) list += (list.empty() ? "" : ", ") + toml_value(value);
  return values.empty() ? "" : "[" + list + "]";
}

}  // namespace

TrainOptions recipe(const std::string& app, const std::string& name) {
  return detail::find_app(app).recipe(name);
}

std::string default_recipe(const std::string& app, bool has_init) {
  return recipe(app, has_init ? detail::find_app(app).recipe_for_init() : "").recipe;
}

std::string stored_config(const std::string& out, const std::string& resume) {
  const std::string own = out.empty() ? "" : detail::config_of(out);
  return own.empty() && !resume.empty() ? detail::config_of(resume) : own;
}

std::string to_toml(const TrainOptions& options) {
  std::string text = fmt::format("{}\napp = {}\n", detail::config_heading, toml_value(options.app));
  std::string_view last_group;
  detail::for_each_train_option(
      options, [&](std::string_view group, const detail::Option& option, const auto& field) {
        if (std::exchange(last_group, group) != group) text += fmt::format("\n# {}\n", group);
        const std::string value = toml_value(field);
        if (!value.empty()) text += fmt::format("{} = {}\n", option.flag().substr(2), value);
      });
  return text;
}

}  // namespace millrace
