#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/detail/description_json.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/report/report_json.hpp>
#include <millrace/training/report/shown_run.hpp>
#include <millrace/training/report/summary_text.hpp>
#include <millrace/training/verdict/loads.hpp>

namespace millrace::detail {
namespace {

constexpr std::string_view page_data_mark = "<!-- for millrace report: ";

/// JSON has null for what is absent, and for a number that is not finite.
template <class T>
T stored_or(const Json& object, const char* key, const T& fallback) {
  return object.contains(key) && !object[key].is_null() ? object[key].get<T>() : fallback;
}

Status stored_status(const std::string& name) {
  const auto place = std::ranges::find(status_names, name) - status_names.begin();
  if (place == std::ssize(status_names)) throw InputError("no run has the status " + excerpt(name));
  return static_cast<Status>(place);
}

std::optional<Results> stored_scores(const Json& stored) {
  if (stored.is_null()) return std::nullopt;
  Results results;
  results.metrics["loss"] = stored_or<double>(stored, "loss", NAN);
  for (const auto& [name, value] : stored.items()) {
    if (value.is_number() && name != "samples") results.metrics[name] = value.get<double>();
  }
  return results;
}

Summary::Memory stored_memory(const Json& stored) {
  if (stored.is_null()) return {};
  const Json parts = stored_or(stored, "device_parts", Json());
  const auto bytes = [](const Json& of, const char* key) {
    return stored_or<std::int64_t>(of, key, 0);
  };
  Summary::Memory memory{MemoryNeed{.device_bytes = bytes(stored, "device_bytes"),
                                    .model = bytes(parts, "model"),
                                    .activations = bytes(parts, "activations"),
                                    .batches = bytes(parts, "batches"),
                                    .resident = bytes(parts, "resident"),
                                    .workspace = bytes(parts, "workspace"),
                                    .host_bytes = bytes(stored, "host_bytes"),
                                    .snapshots = bytes(stored, "snapshot_bytes")},
                         stored_or(stored, "fits", true)};
  if (stored.contains("largest_batch"))
    memory.largest_batch = stored["largest_batch"].get<std::int64_t>();
  return memory;
}

void add_stored_runs(const Json& stored, Summary& summary) {
  for (const Json& row : stored_or(stored, "scaling", Json())) {
    summary.scaling.push_back({row.at("devices"), row.at("batch_size"), stored_or(row, "rate", 0.0),
                               stored_or(row, "speed_up", 0.0), stored_or(row, "efficiency", 0.0),
                               stored_or(row, "busy", 0.0), row.at("bottleneck")});
  }
  for (const Json& trial : stored_or(stored, "trials", Json())) {
    if (trial == stored.at("best")) summary.best = summary.trials.size();
    if (trial == stored.at("best_with_same_results"))
      summary.best_with_same_results = summary.trials.size();
    summary.trials.push_back({stored_or(trial, "arguments", Words{}),
                              stored_or(trial, "preparation", Words{}), trial.at("changes_results"),
                              stored_or(trial, "measured_rate", 0.0), trial.at("command")});
  }
}

/// Version 0.1.0 stored neither edges nor roles, but each stage after those that feed it.
void restore_wiring(std::vector<StageReport>& stages) {
  const std::map<std::string_view, StageRole> roles{{"forward_backward", StageRole::computes},
                                                    {"readback", StageRole::reads_back}};
  Words feeders;
  Words family;
  for (StageReport& stage : stages) {
    const std::string_view kind = family_of(stage.name);
    if (roles.contains(kind)) stage.role = roles.at(kind);
    if (!family.empty() && family_of(family[0]) != kind && feeders != Words{"readback"})
      feeders = std::exchange(family, {});
    const std::string number = stage.name.substr(kind.size());
    const auto twin = std::ranges::find_if(
        feeders, [&](const std::string& one) { return !number.empty() && one.ends_with(number); });
    stage.inputs = twin == feeders.end() ? feeders : Words{*twin};
    if (stage.role == StageRole::computes) stage.feedback = {"optimizer_step"};
    family.push_back(stage.name);
  }
}

Json summary_as_json(const Summary& summary) {
  return unescape_json(parse_json<Json>(to_json(summary)));
}

}  // namespace

Config options_in_force(Config config, const Optimizer* optimizer) {
  if (optimizer != nullptr) {
    config["optimizer"] = {optimizer->name};
    config["lr"] = {fmt::format("{}", optimizer->lr)};
    config["weight-decay"] = {fmt::format("{}", optimizer->weight_decay)};
  }
  TrainOptions scratch;
  for (const Option& option : common_options(scratch)) {
    const OptionTraits& traits = option.traits;
    if (!traits.only_with.empty() &&
        !is_among(word_of(config, std::string(traits.part_of)), traits.only_with))
      config.erase(option.key());
  }
  for (const char* key : {"app", "out"}) config.erase(key);
  return config;
}

std::string run_title(const std::string& app, const Config& options) {
  TrainOptions scratch;
  const Options common = common_options(scratch);
  Words words{word_of(options, "recipe"), word_of(options, "optimizer")};
  if (is_among(words[0], find_option(common, "optimizer")->value + "|default")) words[0].clear();
  std::erase(words, "");
  return words.empty() ? app : fmt::format("{} ({})", app, in_prose(words, ", "));
}

// Through JSON, so that a page is the same when it is drawn again from the folder.
ShownRun shown_run(const Summary& summary, Config options) {
  ShownRun run = run_in_summary(summary_as_json(summary));
  run.summary.report.curves = summary.report.curves;
  run.options = std::move(options);
  run.is_profile = !summary.dataset;
  return run;
}

ShownRun run_in_summary(const Json& stored) {
  const auto text = [&](const char* key) { return stored_or<std::string>(stored, key, ""); };
  ShownRun run{{.status = stored_status(stored.at("status")),
                .error = text("error"),
                .app = stored.at("app"),
                .data = text("data"),
                .warning = text("warning"),
                .steps = stored.at("steps"),
                .epochs = stored_or<std::int64_t>(stored, "epochs", 0),
                .evaluated = text("evaluated"),
                .val = stored_scores(stored_or(stored, "val", Json())),
                .test = stored_scores(stored_or(stored, "test", Json())),
                .report = report_from_json(stored),
                .memory = stored_memory(stored_or(stored, "memory", Json())),
                .is_of_average = stored_or(stored, "evaluated_average", false)}};
  run.measured_to = run.summary.steps;
  add_stored_runs(stored, run.summary);

  GraphReport& report = run.summary.report;
  report.seconds = stored_or(stored, "seconds", 0.0);
  if (!report.stages.empty() && !stored["stages"].front().contains("inputs"))
    restore_wiring(report.stages);
  if (const Json verdict = stored_or(stored, "verdict", Json()); !verdict.contains("cures")) {
    Words& remarks = report.verdict.remarks;
    remarks.insert(remarks.begin(), stored_or<std::string>(verdict, "cure", ""));
  }
  return run;
}

std::string as_page_data(const ShownRun& run) {
  Json data = summary_as_json(run.summary);
  data.erase("status");
  data["has_ended"] = run.summary.status != Status::running;
  data["measured_to"] = run.measured_to;
  data["options"] = run.options;
  for (const Curve& curve : run.summary.report.curves)
    data["curves"].push_back(Json::array({curve.chart, curve.name, curve.x_name, curve.points}));
  std::string comment(page_data_mark);
  for (const char letter : dump_json(std::move(data))) {
    // They are in strings, and could end the comment.
    if (letter == '<' || letter == '>') {
      comment += fmt::format("\\u{:04x}", static_cast<int>(letter));
    } else {
      comment += letter;
    }
  }
  return comment + " -->\n";
}

std::optional<ShownRun> run_in_page(const RunFolder& folder) try {
  const std::string page = read_start(folder.report(), 64 << 20);
  const std::size_t mark = page.rfind(page_data_mark);
  if (mark == std::string::npos) return std::nullopt;
  const std::size_t start = mark + page_data_mark.size();
  Json data = unescape_json(parse_json<Json>(page.substr(start, page.find("-->", start) - start)));
  data["status"] = data.at("has_ended").get<bool>() ? "finished" : "running";
  ShownRun run = run_in_summary(data);
  run.measured_to = data.at("measured_to");
  run.options = data.at("options").get<Config>();
  for (const Json& curve : data["curves"]) {
    run.summary.report.curves.push_back(
        {curve.at(0), curve.at(1), curve.at(2), curve.at(3).get<decltype(Curve::points)>()});
  }
  return run;
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace millrace::detail
