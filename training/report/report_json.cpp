#include <optional>
#include <type_traits>
#include <utility>

#include <millrace/training/report/report_json.hpp>
#include <millrace/training/verdict/cure_text.hpp>

namespace millrace {
NLOHMANN_JSON_SERIALIZE_ENUM(StageRole, {{StageRole::none, nullptr},
                                         {StageRole::copies, "copies"},
                                         {StageRole::computes, "computes"},
                                         {StageRole::reduces, "reduces"},
                                         {StageRole::reads_back, "reads_back"},
                                         {StageRole::saves, "saves"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Limit, {{Limit::compute, "compute"},
                                     {Limit::input, "input"},
                                     {Limit::copy, "copy"},
                                     {Limit::launch, "launch"},
                                     {Limit::all_reduce, "all_reduce"},
                                     {Limit::slower_replica, "slower_replica"},
                                     {Limit::output, "output"}})
NLOHMANN_JSON_SERIALIZE_ENUM(CoreShortage, {{CoreShortage::none, nullptr},
                                            {CoreShortage::contended, "contended"},
                                            {CoreShortage::throttled, "throttled"}})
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
  visit("/update", device.update);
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
  visit("/cores", stage.cores);
  visit("/async", stage.is_async);
  visit("/parallel", stage.is_parallel);
  visit("/queue_fill", stage.queue_fill);
  visit("/bytes", stage.bytes);
  visit("/inputs", stage.inputs);
  visit("/feedback", stage.feedback);
  visit("/role", stage.role);
  visit("/store/bytes_per_sample", stage.store.bytes_per_sample);
  visit("/store/remote", stage.store.is_remote);
  visit("/store/bytes", stage.store.bytes);
  visit("/store/fits_cache", stage.store.fits_cache);
  visit("/store/bytes_per_second", stage.store.bytes_per_second);
  visit("/store/waiting_seconds", stage.store.waiting_seconds);
}

void for_fields(MaybeConst<Cure> auto& cure, const auto& visit) {
  visit("/text", cure.text);
  visit("/arguments", cure.arguments);
  visit("/predicted_rate", cure.predicted_rate);
  visit("/measured_rate", cure.measured_rate);
  visit("/changes_results", cure.changes_results);
  visit("/preparation/command", cure.preparation);
}

void for_fields(MaybeConst<GraphReport> auto& report, const auto& visit) {
  visit("/simulated", report.is_simulated);
  visit("/threads", report.threads);
  visit("/cores/usable", report.cores.usable);
  visit("/cores/used", report.cores.used);
  visit("/cores/available", report.cores.available);
  visit("/cores/throttled", report.cores.throttled);
  visit("/devices", report.devices);
  visit("/stages", report.stages);
  visit("/bottleneck", report.verdict.bottleneck);
  visit("/verdict/cause", report.verdict.cause);
  visit("/verdict/limit", report.verdict.limit);
  visit("/verdict/shortage", report.verdict.shortage);
  visit("/verdict/cures", report.verdict.cures);
  visit("/verdict/rate", report.rate);
  visit("/verdict/predicted_rate", report.verdict.predicted_rate);
  visit("/verdict/unit", report.unit);
  visit("/verdict/cores_to_feed", report.verdict.cores_to_feed);
  visit("/verdict/bandwidth_to_feed", report.verdict.bandwidth_to_feed);
  visit("/verdict/remarks", report.verdict.remarks);
}

template <class T>
concept ReportRows = requires(T rows) { rows[0].name; } || requires(T rows) { rows[0].text; };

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

/// A field that is null or missing keeps its default.
template <class T>
T fields_from_json(const ReportJson& json) {
  T whole;
  for_fields(whole, [&]<class Field>(const char* pointer, Field& field) {
    const ReportJson::json_pointer place(pointer);
    const ReportJson value = json.contains(place) ? json.at(place) : ReportJson();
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
  for (ReportJson& stage : json["stages"]) {
    if (stage["store"]["bytes_per_sample"] == 0) stage.erase("store");
  }
  // `arguments` are only those that can be appended as things stand.
  for (ReportJson& cure : json["verdict"]["cures"]) {
    if (cure["preparation"]["command"].empty()) {
      cure["preparation"] = nullptr;
    } else {
      cure["preparation"]["arguments"] = std::exchange(cure["arguments"], nullptr);
    }
    if (cure["arguments"].empty()) cure["arguments"] = nullptr;
  }
  const std::vector<Cure>& cures = report.verdict.cures;
  json["verdict"]["cure"] = cures.empty() ? "" : cure_sentence(cures[0], report.unit);
  return json;
}

GraphReport report_from_json(const ReportJson& json) {
  auto report = fields_from_json<GraphReport>(json);
  for (std::size_t i = 0; Cure& cure : report.verdict.cures) {
    const ReportJson& stored = json.at("verdict").at("cures").at(i++);
    if (!cure.preparation.empty()) stored.at("preparation").at("arguments").get_to(cure.arguments);
  }
  return report;
}

}  // namespace millrace::detail
