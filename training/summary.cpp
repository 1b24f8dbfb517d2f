// A run's summary and its parts, as JSON and as text.

#include <algorithm>
#include <array>
#include <numeric>

#include <fmt/format.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/training/detail/result_text.hpp>
#include <millrace/training/inference.hpp>
#include <millrace/training/profile.hpp>
#include <millrace/training/report/figures.hpp>
#include <millrace/training/report/report_json.hpp>
#include <millrace/training/report/summary_text.hpp>
#include <millrace/training/summary.hpp>
#include <millrace/training/verdict.hpp>

namespace millrace {
namespace {

using detail::dump_json;
using detail::Json;

Json as_json(const std::optional<Results>& results) {
  if (!results) return nullptr;
  Json json{{"samples", results->samples}, {"loss", results->metrics.at("loss")}};
  for (const auto& [name, value] : results->metrics) json[name] = value;
  json["split"] = results->split;
  if (!results->target.empty()) json["target"] = results->target;
  if (!results->warning.empty()) json["warning"] = results->warning;
  for (std::size_t i = 0; const ClassScores& one : results->per_class) {
    json["per_class"].push_back({{"class", results->classes.at(i++)},
                                 {"samples", one.samples},
                                 {"predicted", one.predicted},
                                 {"precision", one.precision()},
                                 {"recall", one.recall()},
                                 {"f1", one.f1()}});
    if (results->is_per_pixel) json["per_class"].back()["iou"] = one.iou();
  }
  return json;
}

Json as_json(const DataDescription& of) {
  const auto present = [](std::initializer_list<std::pair<const char*, std::int64_t>> counts) {
    Json json = Json::object();
    for (const auto& [name, count] : counts) {
      if (count > 0) json[name] = count;
    }
    return json;
  };
  Json json{{"data", of.source},
            {"splits", present({{"train", of.train}, {"val", of.val}, {"test", of.test}})},
            {"classes", of.classes},
            {"class_counts", of.class_counts},
            {"target", of.target.empty() ? Json() : Json(of.target)},
            {"features", of.features},
            {"left_out", detail::left_out_json(of.left_out)}};
  if (of.train_tokens > 0)
    json["tokens"] = present({{"train", of.train_tokens}, {"val", of.val_tokens}});
  return json;
}

/// All classes that occur, or of many those with the lowest recall.
std::string class_table(const Results& results) {
  constexpr std::size_t most = 20;
  const std::vector<ClassScores>& scores = results.per_class;
  std::vector<std::size_t> shown(scores.size());
  std::iota(shown.begin(), shown.end(), 0);
  std::erase_if(shown, [&](std::size_t i) { return scores[i].samples == 0; });
  if (shown.empty()) return "";
  std::string text = "precision  recall      f1  samples  class";
  if (shown.size() > most) {
    text += fmt::format(" (the {} of {} with the lowest recall)", most, shown.size());
    std::ranges::stable_sort(shown, {}, [&](std::size_t i) { return scores[i].recall(); });
    shown.resize(most);
  }
  for (const std::size_t i : shown) {
    text +=
        fmt::format("\n{:9.3f}{:8.3f}{:8.3f}{:9}  {}", scores[i].precision(), scores[i].recall(),
                    scores[i].f1(), scores[i].samples, printable(results.classes.at(i)));
  }
  return text + "\n";
}

/// The line of scores, and which classes the model has given up on.
std::string scores_line(const Results& results) {
  std::string text = fmt::format("{:<6}", results.split) + to_text(Scores(results));
  std::vector<std::string> missed;
  for (std::size_t i = 0; const ClassScores& one : results.per_class) {
    if (one.samples > 0 && one.predicted == 0) missed.push_back(results.classes.at(i));
    ++i;
  }
  if (missed.empty()) return text;
  return text + printable("The model never predicts " + detail::some_of(missed) + ".") + "\n";
}

std::string scaling_table(const Summary& summary) {
  if (summary.scaling.empty()) return "";
  constexpr std::string_view layout = "{:>9}{:>8}{:>12}{:>10}{:>12}{:>6}  {}\n";
  std::string text =
      "\n" + fmt::format(layout, summary.report.is_simulated ? "simulated" : "devices", "batch",
                         summary.report.unit + "/s", "speed-up", "efficiency", "busy",
                         "limited by");
  for (const Summary::Scaling& row : summary.scaling) {
    text += fmt::format(layout, row.devices, row.batch_size, fmt::format("{:.1f}", row.rate),
                        fmt::format("{:.2f}", row.speed_up), detail::percent_text(row.efficiency),
                        detail::percent_text(row.busy), row.bottleneck);
  }
  return text;
}

Json as_json(const Summary::Trial& trial) {
  return {{"arguments", trial.arguments},
          {"preparation", trial.preparation.empty() ? Json() : Json(trial.preparation)},
          {"measured_rate", trial.rate},
          {"changes_results", trial.changes_results},
          {"command", trial.command}};
}

Json as_json(const Summary::Memory& memory) {
  if (!memory.need) return nullptr;
  const MemoryNeed& need = *memory.need;
  Json json{{"device_bytes", need.device_bytes},
            {"host_bytes", need.host_bytes},
            {"device_parts",
             {{"model", need.model},
              {"activations", need.activations},
              {"batches", need.batches},
              {"resident", need.resident},
              {"workspace", need.workspace}}},
            {"snapshot_bytes", need.snapshots},
            {"fits", memory.fits}};
  if (memory.largest_batch) json["largest_batch"] = *memory.largest_batch;
  return json;
}

std::string trial_table(const Summary& summary) {
  if (summary.trials.empty()) return "";
  constexpr std::string_view layout = "{:>10}{:>7}  {:9}{}\n";
  std::string text =
      "\n" + fmt::format(layout, summary.report.unit + "/s", "gain", "results", "tried");
  for (const detail::TrialRow& row : detail::trial_rows(summary)) {
    text += fmt::format(layout, row.rate, row.gain, row.results, row.tried);
  }
  for (const auto& [caption, command] : detail::best_commands(summary)) {
    text += fmt::format("\n{}:\n  {}\n", caption, command);
  }
  return text + "\n";
}

}  // namespace

std::string to_json(const DataDescription& description) {
  return dump_json(as_json(description), 2) + "\n";
}

std::string to_json(const Results& results) {
  return dump_json(as_json(results), 2) + "\n";
}

std::string to_text(const Results& results) {
  return to_text(Scores(results)) + class_table(results) +
         (results.warning.empty() ? "" : printable(results.warning) + "\n");
}

std::string to_text(const Scores& scores) {
  std::string text;
  for (const auto& [name, value] : scores.metrics) text += fmt::format("{} {:#.4g}  ", name, value);
  const char* unit = scores.metrics.contains("perplexity") ? "tokens"
                     : scores.is_per_pixel                 ? "pixels"
                                                           : "samples";
  return text + fmt::format("({} {})\n", scores.samples, unit);
}

std::string to_json(const Summary& summary) {
  const char* status = detail::status_names.at(static_cast<std::size_t>(summary.status));
  Json json{{"status", status}, {"app", summary.app}, {"data", summary.data}};
  if (!summary.error.empty()) json["error"] = summary.error;
  if (!summary.earlier_errors.empty()) json["earlier_errors"] = summary.earlier_errors;
  if (!summary.warning.empty()) json["warning"] = summary.warning;
  if (summary.dataset) json["dataset"] = as_json(*summary.dataset);
  json.update({{"folder", summary.folder.empty() ? Json() : Json(summary.folder.string())},
               {"steps", summary.steps},
               {"epochs", summary.epochs},
               {"seconds", summary.report.seconds},
               {"samples_per_second", summary.samples_per_second}});
  if (summary.tokens_per_second) json["tokens_per_second"] = *summary.tokens_per_second;
  json.update({{"evaluated", summary.evaluated.empty() ? Json() : Json(summary.evaluated)},
               {"evaluated_average", summary.is_of_average},
               {"val", as_json(summary.val)},
               {"test", as_json(summary.test)},
               {"skipped_samples", summary.skipped.size()},
               {"skipped", summary.skipped}});
  json.update(detail::report_json(summary.report));
  json["memory"] = as_json(summary.memory);
  for (const Summary::Scaling& row : summary.scaling) {
    json["scaling"].push_back({{"devices", row.devices},
                               {"batch_size", row.batch_size},
                               {"rate", row.rate},
                               {"speed_up", row.speed_up},
                               {"efficiency", row.efficiency},
                               {"busy", row.busy},
                               {"bottleneck", row.bottleneck}});
  }
  for (const Summary::Trial& trial : summary.trials) json["trials"].push_back(as_json(trial));
  if (!summary.trials.empty()) {
    json["best"] = as_json(summary.trials.at(summary.best));
    json["best_with_same_results"] = as_json(summary.trials.at(summary.best_with_same_results));
  }
  return dump_json(json, 2) + "\n";
}

std::string to_text(const Summary& summary) {
  constexpr std::array openings{"Finished", "Stopped early", "Interrupted", "Failed", "Running"};
  std::string text = fmt::format(
      "{} at step {}", openings.at(static_cast<std::size_t>(summary.status)), summary.steps);
  const bool has_trained = summary.samples_per_second > 0;
  text += has_trained ? fmt::format(" in {:.1f} s.\n", summary.report.seconds) : ".\n";
  if (summary.val) text += scores_line(*summary.val);
  if (summary.test) text += scores_line(*summary.test);
  text += detail::skipped_line(summary.skipped);
  text += "The run is in " + printable(summary.folder.string());
  if (!summary.evaluated.empty()) text += "; the scores are of " + summary.evaluated_in_words();
  if (summary.status == Status::interrupted) text += "; pass that to --out to go on";
  text += has_trained ? ".\n" + verdict_line(summary.report) : ".\n";
  return text + (summary.warning.empty() ? "" : printable(summary.warning) + "\n");
}

std::string stage_table(const Summary& summary) {
  return fmt::format("{} steps in {:.1f} s.\n{}\n", summary.steps, summary.report.seconds,
                     detail::skipped_line(summary.skipped)) +
         to_text(summary.report) +
         (summary.memory.text.empty() ? "" : printable(summary.memory.text) + "\n") +
         scaling_table(summary) + trial_table(summary) +
         (summary.folder.empty()
              ? ""
              : "The page and the trace are in " + printable(summary.folder.string()) + ".\n");
}

}  // namespace millrace
