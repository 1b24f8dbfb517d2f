#include <algorithm>
#include <fstream>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/cli/option_layers.hpp>
#include <millrace/training/detail/process_group.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/options/toml.hpp>

namespace millrace::cli {
namespace {

using detail::Config;
using detail::word_of;

Options readable_options(const App& app, const std::vector<App>& others, TrainOptions& options) {
  const Options own = detail::options_of(app, options);
  return joined({own, detail::foreign_options(own, others, options)});
}

/// By the options' keys, with each value checked and in its usual spelling.
Config checked_layer(const Options& options, const Config& written, const std::string& name,
                     bool drops_unknown = false) try {
  Config layer;
  for (const auto& [spelling, words] : written) {
    std::string key = spelling;
    std::ranges::replace(key, '_', '-');
    const Option* option = detail::find_option(options, key);
    if (option == nullptr) option = detail::find_option(options, spelling);
    if (option == nullptr && key != "app") {
      if (drops_unknown) continue;
      throw InputError(detail::excerpt(spelling) + " is not an option of train");
    }
    if (option != nullptr) key = option->key();
    const bool is_list = option != nullptr && detail::takes_list(*option);
    if (layer.contains(key) || words.empty() || (words.size() > 1 && !is_list && !name.empty())) {
      throw InputError("'" + key + "' must have one value");
    }
    if (option != nullptr) detail::assign(*option, words);
    layer[key] = option != nullptr ? detail::words_of(*option) : words;
  }
  if (layer.contains("batch-size") && layer.contains("batch-per-device")) {
    throw InputError("give --batch-size or --batch-per-device, not both");
  }
  return layer;
} catch (const InputError& error) {
  throw InputError((name.empty() ? "" : name + ": ") + error.what());
}

/// Options and their sources, the strongest first.
struct Layers {
  Config given;
  /// The batch size that came with the learning rate, if that is in a weaker layer than --scale-lr.
  std::string batch_of_rate;

  // Adds what `given` lacks, except for what belongs to a choice that `given` has replaced.
  void add_weaker(const Options& options, const Config& weaker, const std::string& name) {
    const auto replaces = [&](const std::string& key) {
      return given.contains(key) && weaker.contains(key) && given.at(key) != weaker.at(key);
    };
    for (const char* key : {"app", "recipe"}) {
      if (!replaces(key)) continue;
      throw InputError(name + " is of the " + word_of(weaker, key) + " " + key + ", not of " +
                       word_of(given, key));
    }
    if (given.contains("scale-lr") && !given.contains("lr") && weaker.contains("lr") &&
        weaker.contains("batch-size")) {
      batch_of_rate = word_of(weaker, "batch-size");
    }
    Config kept = weaker;
    for (const Option& option : options) {
      if (given.contains(std::string(option.traits.yields_to)) ||
          replaces(std::string(option.traits.part_of)))
        kept.erase(option.key());
    }
    // Noam's learning rate is a factor, and of another magnitude.
    if (replaces("schedule") &&
        (word_of(given, "schedule") == "noam" || word_of(weaker, "schedule") == "noam"))
      kept.erase("lr");
    given.merge(kept);
  }
};

/// What a run that is resumed passes on.
Config inherited_layer(const Options& options, const Config& given) {
  // Only rank 0 need see the run.
  const detail::ProcessGroup group = detail::ProcessGroup::launched();
  detail::Json shared = group.leads()
                            ? detail::stored_config(word_of(given, "out"), word_of(given, "resume"))
                            : Config{};
  group.share(shared);
  auto stored = shared.get<Config>();

  // A checkpoint is data, so loading one never loads a plug-in.
  const std::string plugin = word_of(stored, "plugin");
  stored.erase("plugin");
  if (!plugin.empty() && plugin != detail::no_plugin && !given.contains("plugin")) {
    throw InputError("the run to resume had --plugin " + plugin +
                     "; give its plug-ins again, or --plugin none to go on without");
  }
  Config layer = checked_layer(options, stored, "the run's config.toml", !plugin.empty());
  const auto changes = [&](const char* key) {
    return given.contains(key) && word_of(given, key) != word_of(layer, key);
  };
  const bool has_moved = changes("devices") || changes("threads");
  for (const Option& option : options) {
    const Lifetime lasts = option.traits.lasts;
    if (lasts == Lifetime::start || (lasts == Lifetime::machine && has_moved))
      layer.erase(option.key());
  }
  return layer;
}

}  // namespace

Config read_config_file(const std::string& file) {
  constexpr std::size_t largest = 1 << 20;
  std::string text(largest + 1, '\0');
  std::ifstream in(file, std::ios::binary);
  in.read(text.data(), std::ssize(text));
  if (!in.eof() || in.bad())
    throw InputError("--config: " + file + " is not a readable TOML file of at most 1 MiB");
  text.resize(in.gcount());
  return detail::parse_toml(std::move(text), file);
}

TrainOptions layered_options(const App& app, const std::vector<App>& others,
                             const std::vector<std::string>& plugins, Config typed,
                             const Config& in_file, const std::string& file) {
  TrainOptions scratch{.plugins = plugins};
  const Options known = readable_options(app, others, scratch);
  typed["app"] = {app.name};
  Layers layers{checked_layer(known, typed, "")};
  layers.add_weaker(known, checked_layer(known, in_file, file), file);
  layers.add_weaker(known, inherited_layer(known, layers.given), "the run to resume");

  const Config& given = layers.given;
  std::string name = given.contains("init") ? app.finetune_recipe : "";
  if (app.default_recipe)
    name = app.default_recipe(word_of(given, "model"), given.contains("init"));
  TrainOptions options = recipe(app, given.contains("recipe") ? word_of(given, "recipe") : name);
  options.plugins = plugins;
  detail::assign(readable_options(app, others, options), given);
  for (const auto& entry : given) options.given.insert(entry.first);
  if (!layers.batch_of_rate.empty()) options.lr_batch_size = std::stoll(layers.batch_of_rate);
  return options;
}

}  // namespace millrace::cli
