#include <algorithm>
#include <ctime>

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/stages/detail/curve_recorder.hpp>
#include <millrace/training/report/figures.hpp>
#include <millrace/training/report/page_parts.hpp>
#include <millrace/training/report/run_pages.hpp>
#include <millrace/training/report/summary_text.hpp>

namespace millrace::page {
namespace {

using detail::ShownRun;

std::string status_banner(const ShownRun& run, bool reloads) {
  const Summary& summary = run.summary;
  if (run.is_running()) {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    return paragraph(
        fmt::format("Running, at step {} as of {:%Y-%m-%d %H:%M:%S %Z}. {}", summary.steps,
                    *localtime_r(&now, &local),
                    reloads ? "This page reloads itself; if it stands still, ask `millrace report`."
                            : "This page is a snapshot, and stays as it is."),
        "going");
  }
  if (run.is_killed) {
    return paragraph(fmt::format("Killed after step {}: the process is gone, and recorded no end.",
                                 summary.steps),
                     "cut");
  }
  if (summary.status == Status::failed)
    return paragraph(fmt::format("Failed after step {}: {}", summary.steps, summary.error), "cut");
  if (summary.status != Status::interrupted) return "";
  return paragraph(fmt::format("Interrupted after step {}.", summary.steps), "going");
}

std::string scores_text(const std::optional<Results>& scores) {
  if (!scores) return "";
  std::vector<std::string> parts;
  for (const char* name : {"loss", "accuracy", "perplexity"}) {
    if (scores->metrics.contains(name))
      parts.push_back(fmt::format("{} {:.4g}", name, scores->metrics.at(name)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

Facts progress_facts(const ShownRun& run) {
  const Summary& summary = run.summary;
  const GraphReport& report = summary.report;
  const std::string of = summary.evaluated.empty() ? "" : ", of " + summary.evaluated_in_words();
  return {{"status", status_text(run)},
          {"data", summary.data},
          {"devices", devices_text(run)},
          {"threads", report.threads > 0 ? std::to_string(report.threads) : ""},
          {"steps", std::to_string(summary.steps)},
          {"epochs done", run.is_profile ? "" : std::to_string(summary.epochs)},
          {run.is_profile ? "time" : "time of this start",
           run.is_measured() && run.measured_to == summary.steps
               ? fmt::format("{:.1f} s", report.seconds)
               : ""},
          {"val" + of, scores_text(summary.val)},
          {"test" + of, scores_text(summary.test)}};
}

std::string learning_rate_text(const ShownRun& run) {
  std::string text = option_text(run, "lr");
  for (const Curve& curve : run.summary.report.curves) {
    if (curve.chart != detail::learning_rate_chart || curve.points.empty()) continue;
    const auto [step, rate] = curve.points.back();
    if (rate == detail::parse_exactly<double>(detail::word_of(run.options, "lr"))) continue;
    text += fmt::format("{}{:.4g} at step {:.0f}", text.empty() ? "" : ", and ", rate, step);
  }
  return text;
}

Facts recipe_facts(const ShownRun& run) {
  Facts facts{{"model", option_text(run, "model")},
              {"optimizer", option_text(run, "optimizer")},
              {"learning rate", learning_rate_text(run)}};
  for (const std::string key :
       {"adamw-lr",       "momentum", "beta1",           "beta2",      "weight-decay",
        "clip-norm",      "schedule", "schedule-unit",   "warmup",     "constant-share",
        "restart-period", "min-lr",   "batch-size",      "accumulate", "epochs",
        "precision",      "augment",  "label-smoothing", "dropout",    "init",
        "freeze"}) {
    const std::string value = option_text(run, key);
    if (value != (key == "accumulate" ? "1" : "0")) facts.emplace_back(key, value);
  }
  facts.emplace_back("seed", option_text(run, "seed"));
  const std::string recipe = option_text(run, "recipe");
  facts.emplace_back("defaults", recipe.empty() ? "" : "of --recipe " + recipe);
  return facts;
}

std::string verdict_section(const ShownRun& run) {
  if (!run.is_measured()) {
    return paragraph(run.is_running() ? "There is no verdict yet."
                                      : "There is no verdict, since no times were recorded.",
                     "note");
  }
  const bool is_early = run.measured_to < run.summary.steps;
  return paragraph(is_early ? fmt::format("The verdict and the times are those up to step {}.",
                                          run.measured_to)
                            : "",
                   "note") +
         verdict_box(run.summary.report);
}

std::string simulation_note(const Summary& summary) {
  return summary.report.is_simulated ? "On simulated devices." : "";
}

std::string trial_section(const Summary& summary) {
  if (summary.trials.empty()) return "";
  std::vector<Row> rows;
  rows.reserve(summary.trials.size());
  for (const detail::TrialRow& row : detail::trial_rows(summary)) {
    rows.push_back({{row.tried}, {row.results}, {row.rate}, {row.gain + "×"}});
  }
  std::string html =
      heading("Trials", simulation_note(summary)) + table({{"tried", Column::code},
                                                           {"results", Column::name},
                                                           {summary.report.unit + "/s"},
                                                           {"gain"}},
                                                          rows);
  for (const auto& [caption, command] : detail::best_commands(summary)) {
    html += paragraph(caption + ":") + paragraph(command, "command");
  }
  return html;
}

std::string scaling_section(const Summary& summary) {
  if (summary.scaling.empty()) return "";
  std::vector<Row> rows;
  rows.reserve(summary.scaling.size());
  for (const Summary::Scaling& row : summary.scaling) {
    rows.push_back({{std::to_string(row.devices)},
                    {std::to_string(row.batch_size)},
                    {detail::rate_text(row.rate)},
                    {fmt::format("{:.2f}×", row.speed_up)},
                    {detail::percent_text(row.efficiency)},
                    {detail::percent_text(row.busy)},
                    {row.bottleneck}});
  }
  return heading("Scaling", simulation_note(summary)) + table({{"devices"},
                                                               {"batch"},
                                                               {summary.report.unit + "/s"},
                                                               {"speed-up"},
                                                               {"efficiency"},
                                                               {"device busy"},
                                                               {"limited by", Column::name}},
                                                              rows);
}

std::string memory_section(const ShownRun& run) {
  const Summary::Memory& memory = run.summary.memory;
  if (!memory.need) return "";
  const MemoryNeed& need = *memory.need;
  const auto size = [](std::int64_t bytes) { return bytes > 0 ? readable_size(bytes) : ""; };
  const std::string card = option_text(run, "sim-card");
  const std::string on =
      run.summary.report.is_simulated ? " on the " + (card.empty() ? "a100" : card) : "";
  return heading("Memory", run.is_profile ? "A forecast, for train with these options."
                                          : "As forecast before the run.") +
         fact_list({{"each device", size(need.device_bytes)},
                    {"host, without the input's queues and caches", size(need.host_bytes)},
                    {"fits" + on, memory.fits ? "yes" : "no"},
                    {"largest batch",
                     memory.largest_batch ? std::to_string(*memory.largest_batch) : ""}}) +
         fact_list({{"on a device: weights, gradients and optimizer", size(need.model)},
                    {"activations", size(need.activations)},
                    {"batches", size(need.batches)},
                    {"resident data", size(need.resident)},
                    {"workspace", size(need.workspace)}});
}

std::string option_section(const ShownRun& run) {
  if (run.options.empty()) return "";
  Facts all;
  for (const auto& entry : run.options)
    all.emplace_back(entry.first, option_text(run, entry.first));
  return "<details><summary>All options</summary>" + fact_list(all) + "</details>\n";
}

}  // namespace

std::string status_text(const ShownRun& run) {
  if (run.is_profile) return "profile";
  return run.is_killed ? "killed" : detail::status_words(run.summary.status);
}

std::string devices_text(const ShownRun& run) {
  const std::vector<DeviceReport>& devices = run.summary.report.devices;
  if (devices.empty()) return option_text(run, "devices");
  if (devices.size() == 1) return devices[0].name;
  // As "rank 1 cuda:0".
  const std::string last = devices[0].name.substr(devices[0].name.rfind(' ') + 1);
  return fmt::format("{} × {}", devices.size(), last.substr(0, last.find(':')));
}

std::string option_text(const ShownRun& run, const std::string& key) {
  const auto found = run.options.find(key);
  return found == run.options.end() ? "" : fmt::format("{}", fmt::join(found->second, ", "));
}

std::string run_page(const ShownRun& run, bool reloads) {
  const Summary& summary = run.summary;
  const GraphReport& report = summary.report;
  return document("Millrace: " + detail::run_title(summary.app, run.options) +
                      (report.is_simulated ? " (simulated)" : ""),
                  status_banner(run, reloads) + fact_list(progress_facts(run)) +
                      fact_list(recipe_facts(run)) + paragraph(summary.warning, "cut") +
                      verdict_section(run) + trial_section(summary) + scaling_section(summary) +
                      (run.is_measured() ? measurements(report) : charts(report)) +
                      memory_section(run) + option_section(run),
                  reloads);
}

}  // namespace millrace::page
