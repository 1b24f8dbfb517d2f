#include <fmt/format.h>

#include <millrace/stages/detail/run_files.hpp>
#include <millrace/training/report.hpp>
#include <millrace/training/report/figures.hpp>
#include <millrace/training/report/page_parts.hpp>
#include <millrace/training/report/report_text.hpp>

namespace millrace {
namespace page {
namespace {

/// What follows `report_page_start`.
constexpr std::string_view rest_of_head = R"( background: #fff;
       max-width: 1140px; margin: 24px auto; padding: 0 20px; overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 0 4px } h2 { font-size: 16px; margin: 22px 0 6px }
h2 small, .facts, .legend span { font-weight: normal; font-size: 13px; color: #4a5568 }
.facts span, .legend > *, h2 small { margin-right: 16px } h2 small { margin-left: 10px }
.verdict { background: #fffaf0; border-left: 4px solid #dd6b20; padding: 8px 14px; margin: 14px 0 }
.verdict p { margin: 3px 0 } .verdict p:first-child { font-weight: 600; font-size: 17px }
.legend span { display: inline-block }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border-radius: 2px }
.device { display: flex; align-items: center; margin: 4px 0; font-size: 13px }
.device > span { flex: 0 0 110px } .device > em { flex: 0 0 90px; text-align: right; font-style: normal }
.bar { display: flex; flex: 1; height: 22px; border-radius: 3px; overflow: hidden; background: #edf2f7 }
.bar div { color: #fff; text-align: center; line-height: 22px; white-space: nowrap; overflow: hidden }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)); gap: 18px; margin-top: 22px }
figure { margin: 0 } svg { width: 100%; display: block }
polyline { fill: none; stroke-width: 1.6; stroke-linejoin: round }
.grid { stroke: #e2e8f0 } .tick { font-size: 11px; fill: #4a5568 }
.edge { fill: none; stroke: #a0aec0; stroke-width: 1.4 } .back { stroke-dasharray: 4 3 }
.stage rect { stroke: #cbd5e0 } .limit rect { stroke: #9b2c2c; stroke-width: 3 }
.stage text { font: 12px monospace; text-anchor: middle }
.table { overflow-x: auto } table { border-collapse: collapse; width: 100%; font-size: 13px }
th, td { text-align: right; padding: 2px 8px; border-bottom: 1px solid #edf2f7; white-space: nowrap }
th:first-child, td:first-child { text-align: left }
</style>
)";

std::string bar_of(const DeviceReport& device) {
  std::string parts;
  for (const detail::TimeShare& cause : detail::time_shares) {
    const double share = device.*cause.share;
    if (!(share >= 5e-4)) continue;
    const bool has_stage = cause.share == &DeviceReport::input && !device.input_stage.empty();
    const std::string label =
        escaped(fmt::format("{}{} {}", cause.name, has_stage ? " (" + device.input_stage + ")" : "",
                            detail::percent_text(share)));
    parts += fmt::format(R"(<div style="width:{:.2f}%;background:{}" title="{}">{}</div>)",
                         100 * share, cause.colour, label, share > 0.12 ? label : "");
  }
  return fmt::format(
      R"(<div class="device"><span>{}</span><div class="bar">{}</div>{}</div>)",
      escaped(device.name), parts,
      device.utilisation ? "<em>NVML " + detail::percent_text(*device.utilisation) + "</em>" : "");
}

std::string device_bars(const GraphReport& report) {
  if (report.devices.empty()) return "";
  std::string html = fmt::format("<h2>Each {}device's time</h2>\n<div class=\"legend\">",
                                 report.is_simulated ? "simulated " : "");
  for (const detail::TimeShare& cause : detail::time_shares) {
    html +=
        fmt::format(R"(<span><i style="background:{}"></i>{}</span>)", cause.colour, cause.name);
  }
  html += "</div>\n";
  for (const DeviceReport& device : report.devices) html += bar_of(device) + '\n';
  return html;
}

std::string table_html(const std::vector<detail::TextRow>& rows) {
  std::string html = R"(<div class="table"><table>)";
  for (const detail::TextRow& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row) {
      html += fmt::format("<{0}>{1}</{0}>", &row == rows.data() ? "th" : "td", escaped(cell));
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    if (std::string_view("<>&\"'").find(letter) != std::string_view::npos) {
      safe += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      safe += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return safe;
}

}  // namespace page

std::string to_html(const GraphReport& report, const PageHeading& heading) {
  using page::escaped;
  std::string html = fmt::format("{}{}", detail::report_page_start, page::rest_of_head);
  html += fmt::format("<title>{0}{1}</title>\n<h1>{0}{1}</h1>\n<div class=\"facts\">",
                      escaped(heading.title), report.is_simulated ? " (simulated)" : "");
  for (const auto& [name, value] : heading.facts) {
    html += fmt::format("<span><b>{}</b> {}</span> ", escaped(name), escaped(value));
  }
  html += "</div>\n<div class=\"verdict\">";
  for (const auto& sentences : {detail::verdict_sentences(report), report.verdict.remarks}) {
    for (const std::string& sentence : sentences) html += "<p>" + escaped(sentence) + "</p>";
  }
  return html + "</div>\n" + page::device_bars(report) +
         "<h2>The graph<small>Darker stages are busier. The outlined one limits the "
         "run.</small></h2>\n" +
         page::graph_picture(report) + "\n<div class=\"charts\">" + page::charts(report) +
         "</div>\n<h2>Stages</h2>\n" + page::table_html(detail::stage_rows(report)) + "</html>\n";
}

}  // namespace millrace
