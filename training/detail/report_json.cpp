#include <millrace/training/detail/app.hpp>
#include <millrace/training/detail/report_json.hpp>

namespace millrace::detail {
namespace {

Json number_or_null(const std::optional<double>& number) {
  return number ? Json(*number) : Json();
}

Json device_json(const DeviceReport& device) {
  return {{"name", device.name},
          {"busy", device.compute},
          {"idle",
           {{"input", device.input},
            {"copy", device.copy},
            {"launch", device.launch},
            {"all_reduce", device.all_reduce},
            {"slower_replica", device.slower_replica},
            {"checkpoint", device.checkpoint},
            {"output", device.output}}},
          {"input_stage", device.input_stage.empty() ? Json() : Json(device.input_stage)},
          {"all_reduce_hidden", number_or_null(device.all_reduce_hidden)},
          {"utilisation", number_or_null(device.utilisation)},
          {"seconds", device.seconds}};
}

Json stage_json(const StageReport& stage) {
  const auto& [mean, median, p90, p99] = stage.seconds;
  return {{"name", stage.name},
          {"items", stage.items},
          {"busy", stage.busy},
          {"starved", stage.starved},
          {"blocked", stage.blocked},
          {"concurrency", stage.concurrency},
          {"items_per_second", stage.items_per_second},
          {"reachable_per_second", stage.reachable_per_second},
          {"item_seconds", {{"mean", mean}, {"median", median}, {"p90", p90}, {"p99", p99}}},
          {"on_core", number_or_null(stage.on_core)},
          {"queue_fill", stage.queue_fill},
          {"bytes", stage.bytes}};
}

}  // namespace

Json report_json(const GraphReport& report) {
  const Verdict& verdict = report.verdict;
  Json json{{"simulated", report.is_simulated},
            {"threads", report.threads},
            {"devices", Json::array()},
            {"stages", Json::array()},
            {"bottleneck", verdict.bottleneck},
            {"verdict",
             {{"cause", verdict.cause},
              {"cure", verdict.cure},
              {"rate", report.rate},
              {"predicted_rate", number_or_null(verdict.predicted_rate)},
              {"unit", report.unit},
              {"cores_to_feed", number_or_null(verdict.cores_to_feed)},
              {"remarks", verdict.remarks}}}};
  for (const DeviceReport& device : report.devices) json["devices"].push_back(device_json(device));
  for (const StageReport& stage : report.stages) json["stages"].push_back(stage_json(stage));
  return json;
}

}  // namespace millrace::detail
