#pragma once

#include <nlohmann/json.hpp>

#include <millrace/pipeline/report.hpp>

namespace millrace::detail {

/// The keys of summary.json that come from the graph's report.
nlohmann::ordered_json report_json(const GraphReport& report);

}  // namespace millrace::detail
