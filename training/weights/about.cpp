#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/stored_text.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/weights/about.hpp>

namespace millrace::detail {
namespace {

// These names are part of the checkpoint format.
void for_first_fields(auto& about, const auto& visit) {
  visit("app", about.app);
  visit("recipe", about.recipe);
  visit("data", about.data);
  visit("fingerprint", about.fingerprint);
  visit("seed", about.seed);
  visit("val_split", about.val_split);
  visit("model", about.model);
}

/// Older checkpoints lack some of these.
void for_later_fields(auto& about, const auto& visit) {
  visit("skips_bad_samples", about.skips_bad_samples);
  visit("reading", about.reading);
  visit("reading_options", about.reading_options);
  visit("own_options", about.own_options);
  visit("needs_plugin", about.needs_plugin);
  visit("trained_digests", about.trained.digests);
  visit("trained_stride", about.trained.stride);
  visit("val_check", about.val_check);
  visit("test_check", about.test_check);
  visit("val_fingerprint", about.val_fingerprint);
  visit("block_layout", about.block_layout);
  visit("size", about.size);
  visit("manifest", about.manifest);
}

}  // namespace

void About::keep_options(const App& app, TrainOptions options) {
  skips_bad_samples = options.source.on_bad_sample == "skip";
  reading = options.reading;
  for (const Option& option : options_of(app, options)) {
    const Words value = words_of(option);
    const OptionTraits& traits = option.traits;
    if (traits.reads_data && !takes_list(option)) reading_options[option.key()] = in_prose(value);
    if (is_own(option, options) && !traits.is_path && !traits.per_rank)
      own_options[option.key()] = value;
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

std::string About::to_note() const {
  Json json;
  const auto write = [&](const char* key, const auto& field) { json[key] = field; };
  for_first_fields(*this, write);
  for_later_fields(*this, write);
  return dump_json(json);
}

About About::from_note(const std::string& note) {
  const Json json = unescape_json(parse_json<Json>(note));
  About about{.reading = ReadingRules::version_1};
  for_first_fields(about, [&](const char* key, auto& field) { json.at(key).get_to(field); });
  for_later_fields(about, [&](const char* key, auto& field) { field = json.value(key, field); });
  if (json.contains("val_labels")) about.reading_options["val-labels"] = json["val_labels"];
  return about;
}

}  // namespace millrace::detail
