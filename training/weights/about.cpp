#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/stored_text.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/weights/about.hpp>

namespace millrace::detail {

void About::keep_options(const App& app, TrainOptions options) {
  skips_bad_samples = options.source.on_bad_sample == "skip";
  reading = options.reading;
  for (const Option& option : options_of(app, options)) {
    const Words value = words_of(option);
    if (option.traits.reads_data && !takes_list(option)) {
      reading_options[option.key()] = in_prose(value);
    } else if (is_own(option, options) && !option.traits.is_path) {
      own_options[option.key()] = value;
    }
  }
}

void About::read_as_the_run_did(const App& app, TrainOptions& options) const {
  TrainOptions blank;
  const Options defaults = options_of(app, blank);
  for (const Option& option : options_of(app, options)) {
    const std::string stored = reading_options.value(option.key(), "");
    const Option* usual = find_option(defaults, option.key());
    if (!stored.empty() && (!usual || words_of(*usual) == words_of(option)))
      assign(option, {stored});
  }
  options.reading = reading;
}

void About::restore_options(const App& app, TrainOptions& options) const {
  options.recipe = recipe;
  Config left = own_options;
  std::erase_if(left, [&](const auto& one) { return options.given.contains(one.first); });
  assign(options_of(app, options), left);
}

std::string About::warning() const {
  return data.starts_with("built-in digits") ? "This model was trained on " + data + "." : "";
}

// These names are part of the checkpoint format.
std::string About::to_note() const {
  const Json json{{"app", app},
                  {"recipe", recipe},
                  {"data", data},
                  {"fingerprint", fingerprint},
                  {"seed", seed},
                  {"val_split", val_split},
                  {"model", model},

                  {"skips_bad_samples", skips_bad_samples},
                  {"reading", reading},
                  {"reading_options", reading_options},
                  {"own_options", own_options},
                  {"needs_plugin", needs_plugin},
                  {"trained_digests", trained.digests},
                  {"trained_stride", trained.stride},
                  {"val_check", val_check},
                  {"test_check", test_check},
                  {"val_fingerprint", val_fingerprint},
                  {"size", size},
                  {"manifest", manifest}};
  return dump_json(json);
}

About About::from_note(const std::string& note) {
  const Json json = unescape_json(parse_json<Json>(note));
  TrainedSamples trained;
  trained.digests = json.value("trained_digests", trained.digests);
  trained.stride = json.value("trained_stride", 1.0);
  Json reading_options = json.value("reading_options", Json::object());
  if (json.contains("val_labels")) reading_options["val-labels"] = json["val_labels"];
  return {json.at("app"),
          json.at("recipe"),
          json.at("data"),
          json.at("fingerprint"),
          json.at("seed"),
          json.at("val_split"),
          json.at("model"),

          json.value("skips_bad_samples", false),
          json.value("reading", ReadingRules::version_1),
          std::move(reading_options),
          json.value("own_options", Config{}),
          json.value("needs_plugin", false),
          std::move(trained),
          json.value("val_check", ""),
          json.value("test_check", ""),
          json.value("val_fingerprint", ""),
          json.value("size", ""),
          json.value("manifest", "")};
}

}  // namespace millrace::detail
