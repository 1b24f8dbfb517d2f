#include <algorithm>
#include <functional>

#include <millrace/base/error.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/options/toml.hpp>

namespace millrace::detail {
namespace {

/// A run holds several `TrainOptions`, which a global or a local variable cannot follow.
Options declared_by(const DeclareOptions& declare, TrainOptions& options) {
  if (!declare) return {};
  TrainOptions copy = options;
  const Options of_copy = declare(copy);
  Options declared = declare(options);
  for (const Option& option : declared) {
    if (std::ranges::count(of_copy, option.field, &Option::field) == 0) continue;
    throw InputError(option.flag() +
                     " is bound to a variable outside the options; bind it to a member of "
                     "options.own<T>(), taken by reference");
  }
  return declared;
}

}  // namespace

Options options_of(const App& app, TrainOptions& options) {
  Options all = declared_by(app.options, options);
  for (const Extension& extension : extensions_of(options)) {
    all = joined({all, joined({declared_by(extension.options, options)}, "Plug-ins")});
  }
  all = joined({all, common_options(options)});
  refuse_same_flags(all, {"--app", "--config", "--from", "--help", "--json", "-h"});
  return all;
}

void refuse_same_flags(const Options& options, std::set<std::string> taken) {
  for (const Option& option : options) {
    for (const std::string& flag : split(option.flags, ',')) {
      if (taken.insert(flag).second) continue;
      throw InputError(flag +
                       " is declared twice; give the app's or the plug-in's option another name");
    }
  }
}

Options foreign_options(const Options& own, const std::vector<App>& apps, TrainOptions& options) {
  Options foreign;
  for (const App& other : apps) {
    for (const Option& option : declared_by(other.options, options)) {
      const std::string key = option.key();
      if (!find_option(own, key) && !find_option(foreign, key)) foreign.push_back(option);
    }
  }
  return foreign;
}

bool is_own(const Option& option, const TrainOptions& options) {
  const void* field = std::visit([](const void* any) { return any; }, option.field);
  const std::less<const void*> is_before;
  return is_before(field, &options) || !is_before(field, &options + 1);
}

void change_recipe(const App& app, TrainOptions& options, const std::string& name) {
  TrainOptions other = recipe(app, name);
  if (other.recipe == options.recipe) return;
  if (options.lr_batch_size == recipe(app, options.recipe).lr_batch_size)
    options.lr_batch_size = other.lr_batch_size;
  const Options values = joined({declared_by(app.options, other), common_options(other)});
  const Options fields = joined({declared_by(app.options, options), common_options(options)});
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (options.given.contains(fields[i].key())) continue;
    std::visit([&]<class T>(T* field) { *field = *std::get<T*>(values.at(i).field); },
               fields[i].field);
  }
}

std::string config_text(const App& app, TrainOptions options) {
  return to_toml(app.name, options_of(app, options));
}

}  // namespace millrace::detail
