#include <functional>
#include <set>

#include <millrace/base/error.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/options/toml.hpp>

namespace millrace::detail {

Options options_of(const App& app, TrainOptions& options) {
  Options all = app.options ? app.options(options) : Options{};
  for (const Extension& extension : extensions_of(options)) {
    if (extension.options) all = joined({all, joined({extension.options(options)}, "Plug-ins")});
  }
  all = joined({all, common_options(options)});
  std::set<std::string> flags{"--app", "--config", "--from", "--help", "--json", "-h"};
  for (const Option& option : all) {
    for (const std::string& flag : split(option.flags, ',')) {
      if (flags.insert(flag).second) continue;
      throw InputError(flag +
                       " is declared twice; give the app's or the plug-in's option another name");
    }
  }
  return all;
}

Options foreign_options(const Options& own, const std::vector<App>& apps, TrainOptions& options) {
  Options foreign;
  for (const App& other : apps) {
    for (const Option& option : other.options ? other.options(options) : Options{}) {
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

std::string config_text(const App& app, TrainOptions options) {
  return to_toml(app.name, options_of(app, options));
}

}  // namespace millrace::detail
