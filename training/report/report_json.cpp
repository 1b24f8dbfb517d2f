#include <optional>
#include <type_traits>

#include <millrace/training/report/report_json.hpp>

namespace millrace {
NLOHMANN_JSON_SERIALIZE_ENUM(StageRole, {{StageRole::none, nullptr},
                                         {StageRole::copies, "copies"},
                                         {StageRole::computes, "computes"},
                                         {StageRole::reduces, "reduces"},
                                         {StageRole::reads_back, "reads_back"}})
}  // namespace millrace

namespace millrace::detail {
namespace {

using ReportJson = nlohmann::ordered_json;

template <class T, class Plain>
concept MaybeConst = std::is_same_v<std::remove_const_t<T>, Plain>;

// Each field is listed once, with its JSON pointer, for writing and for reading.

void for_fields(MaybeConst<DeviceReport> auto& device, const auto& visit) {
  visit("/name", device.name);
  visit("/busy", device.compute);
  visit("/idle/input", device.input);
  visit("/idle/copy", device.copy);
  visit("/idle/launch", device.launch);
  visit("/idle/all_reduce", device.all_reduce);
  visit("/idle/slower_replica", device.slower_replica);
  visit("/idle/checkpoint", device.checkpoint);
  visit("/idle/output", device.output);
  visit("/input_stage", device.input_stage);
  visit("/all_reduce_hidden", device.all_reduce_hidden);
  visit("/utilisation", device.utilisation);
  visit("/seconds", device.seconds);
  visit("/steps", device.steps);
  visit("/on_host", device.is_host);
  visit("/gpu_problem", device.gpu_problem);
}

void for_fields(MaybeConst<StageReport> auto& stage, const auto& visit) {
  visit("/name", stage.name);
  visit("/items", stage.items);
  visit("/busy", stage.busy);
  visit("/starved", stage.starved);
  visit("/blocked", stage.blocked);
  visit("/concurrency", stage.concurrency);
  visit("/items_per_second", stage.items_per_second);
  visit("/reachable_per_second", stage.reachable_per_second);
  visit("/item_seconds/mean", stage.seconds.mean);
  visit("/item_seconds/median", stage.seconds.median);
  visit("/item_seconds/p90", stage.seconds.p90);
  visit("/item_seconds/p99", stage.seconds.p99);
  visit("/on_core", stage.on_core);
  visit("/queue_fill", stage.queue_fill);
  visit("/bytes", stage.bytes);
  visit("/inputs", stage.inputs);
  visit("/feedback", stage.feedback);
  visit("/role", stage.role);
}

void for_fields(MaybeConst<GraphReport> auto& report, const auto& visit) {
  visit("/simulated", report.is_simulated);
  visit("/threads", report.threads);
  visit("/devices", report.devices);
  visit("/stages", report.stages);
  visit("/bottleneck", report.verdict.bottleneck);
  visit("/verdict/cause", report.verdict.cause);
  visit("/verdict/cure", report.verdict.cure);
  visit("/verdict/rate", report.rate);
  visit("/verdict/predicted_rate", report.verdict.predicted_rate);
  visit("/verdict/unit", report.unit);
  visit("/verdict/cores_to_feed", report.verdict.cores_to_feed);
  visit("/verdict/remarks", report.verdict.remarks);
}

template <class T>
concept ReportRows = requires(T rows) { rows[0].name; };

template <class T>
ReportJson fields_to_json(const T& whole) {
  ReportJson json;
  for_fields(whole, [&]<class Field>(const char* pointer, const Field& field) {
    ReportJson& value = json[ReportJson::json_pointer(pointer)];
    if constexpr (ReportRows<Field>) {
      value = ReportJson::array();
      for (const auto& row : field) value.push_back(fields_to_json(row));
    } else if constexpr (std::is_same_v<Field, std::optional<double>>) {
      if (field) value = *field;
    } else {
      value = field;
    }
  });
  return json;
}

/// A field that is null keeps its default.
template <class T>
T fields_from_json(const ReportJson& json) {
  T whole;
  for_fields(whole, [&]<class Field>(const char* pointer, Field& field) {
    const ReportJson& value = json.at(ReportJson::json_pointer(pointer));
    if constexpr (ReportRows<Field>) {
      for (const auto& row : value)
        field.push_back(fields_from_json<typename Field::value_type>(row));
    } else if constexpr (std::is_same_v<Field, std::optional<double>>) {
      if (!value.is_null()) field = value.get<double>();
    } else if (!value.is_null()) {
      value.get_to(field);
    }
  });
  return whole;
}

}  // namespace

ReportJson report_json(const GraphReport& report) {
  ReportJson json = fields_to_json(report);
  for (ReportJson& device : json["devices"]) {
    if (device["input_stage"].get<std::string>().empty()) device["input_stage"] = nullptr;
  }
  return json;
}

GraphReport report_from_json(const ReportJson& json) {
  return fields_from_json<GraphReport>(json);
}

}  // namespace millrace::detail
