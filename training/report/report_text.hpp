#pragma once

// What the printed report and the page have in common.

#include <string>
#include <vector>

#include <millrace/pipeline/report.hpp>
#include <millrace/training/report/text_table.hpp>

namespace millrace::detail {

/// A heading, then a row for each stage.
std::vector<TextRow> stage_rows(const GraphReport& report);

/// The rate and the bottleneck, then the cause, the cure and the gain where there are any.
std::vector<std::string> verdict_sentences(const GraphReport& report);

}  // namespace millrace::detail
