#pragma once

#include <nlohmann/json.hpp>

#include <millrace/pipeline/report.hpp>

namespace millrace::detail {

/// The keys of summary.json that come from the graph's report.
nlohmann::ordered_json report_json(const GraphReport& report);
/// The reverse, for another rank's report. It has enough to be shown, and its devices to be judged.
GraphReport report_from_json(const nlohmann::ordered_json& json);

}  // namespace millrace::detail
