#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/stored_text.hpp>
#include <millrace/training/detail/about.hpp>

namespace millrace::detail {

void About::keep_reading(const TrainOptions& options) {
  val_labels = options.source.val_labels;
  skips_bad_samples = options.source.on_bad_sample == "skip";
  reading = options.reading;
  reading_options = {{"labels", options.source.labels},
                     {"label-column", options.source.label_column},
                     {"encoding", options.language.text.encoding},
                     {"text-field", options.language.text.text_field},
                     {"decimal", options.decimal},
                     {"header", options.table.header.value_or("")},
                     {"val-data", options.val_data}};
}

void About::read_as_the_run_did(UseOptions& options) const {
  const auto fill = [&](std::string& field, const char* key) {
    if (field.empty()) field = reading_options.value(key, "");
  };
  fill(options.source.labels, "labels");
  fill(options.source.label_column, "label-column");
  fill(options.text.encoding, "encoding");
  fill(options.text.text_field, "text-field");
  if (options.decimal == "auto") options.decimal = reading_options.value("decimal", "auto");
  if (const std::string header = reading_options.value("header", "");
      !options.table.header && !header.empty()) {
    options.table.header = header;
  }
  if (options.source.val_labels.empty()) options.source.val_labels = val_labels;
  options.reading = reading;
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
                  {"val_labels", val_labels},
                  {"skips_bad_samples", skips_bad_samples},
                  {"reading", reading},
                  {"reading_options", reading_options},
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
  return {json.at("app"),
          json.at("recipe"),
          json.at("data"),
          json.at("fingerprint"),
          json.at("seed"),
          json.at("val_split"),
          json.at("model"),
          json.value("val_labels", ""),
          json.value("skips_bad_samples", false),
          json.value("reading", ReadingRules::version_1),
          json.value("reading_options", Json::object()),
          json.value("needs_plugin", false),
          std::move(trained),
          json.value("val_check", ""),
          json.value("test_check", ""),
          json.value("val_fingerprint", ""),
          json.value("size", ""),
          json.value("manifest", "")};
}

}  // namespace millrace::detail
