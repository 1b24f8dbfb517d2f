#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/training/app.hpp>
#include <millrace/training/options/declared.hpp>

namespace millrace {

std::int64_t count_in_all(const Devices& devices) {
  return std::ssize(devices) + devices[0]->remote().count;
}

TrainOptions recipe(const App& app, const std::string& name) {
  detail::Words names;
  for (TrainOptions one : app.recipes.empty() ? std::vector<TrainOptions>(1) : app.recipes) {
    one.app = app.name;
    if (one.recipe.empty()) one.recipe = "default";
    if (name.empty() || name == one.recipe) return one;
    names.push_back(one.recipe);
  }
  throw InputError(fmt::format("{} has no recipe '{}'; its {} {}", app.name, name,
                               names.size() == 1 ? "one recipe is" : "recipes are",
                               detail::in_prose(names)));
}

const App& find_app(const std::vector<App>& apps, const std::string& name) {
  detail::Words names;
  for (const App& app : apps) {
    if (app.name == name) return app;
    names.push_back(app.name);
  }
  throw InputError(fmt::format("there is no app '{}'; the {} {}", name,
                               names.size() == 1 ? "one app is" : "apps are",
                               detail::in_prose(names)));
}

void refuse_foreign_options(const App& app, const TrainOptions& options,
                            const std::vector<App>& others) {
  TrainOptions given = options;
  TrainOptions usual = recipe(app, options.recipe);
  TrainOptions blank;
  const Options own = detail::options_of(app, given);
  const Options values = detail::foreign_options(own, others, given);
  const Options defaults = detail::foreign_options(own, others, usual);
  const Options blanks = detail::foreign_options(own, others, blank);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const detail::Words value = detail::words_of(values[i]);
    if (value == detail::words_of(defaults.at(i)) || value == detail::words_of(blanks.at(i)))
      continue;
    throw InputError(values[i].flag() + " does not apply to the " + app.name + " app");
  }
}

}  // namespace millrace
