#pragma once

#include <string_view>

#include <millrace/pipeline/report.hpp>

namespace millrace::detail {

/// How every page of `to_html` and every trace starts. Only such a file is replaced by a new one.
inline constexpr std::string_view report_page_start = R"(<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1a202c;)";
inline constexpr std::string_view trace_start = R"({"displayTimeUnit":"ms","traceEvents":[
{"ph":"M","pid":1,"name":"process_name","args":{"name":"Millrace)";

/// MILLRACE_PROFILE=1 asks every run for its report on standard error. Any other value but 0 names
/// a folder, which also gets the page and the trace, under the first number that is not the user's.
bool environment_asks_for_trace();
void give_asked_report(const GraphReport& report);

}  // namespace millrace::detail
