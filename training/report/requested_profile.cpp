#include <atomic>
#include <cstdio>
#include <filesystem>
#include <string>

#include <fmt/format.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/base/printable.hpp>
#include <millrace/pipeline/detail/reporting.hpp>
#include <millrace/stages/detail/run_files.hpp>
#include <millrace/training/report.hpp>
#include <millrace/training/verdict.hpp>

namespace millrace::detail {
namespace {

constexpr const char* profile_variable = "MILLRACE_PROFILE";

/// Returns the page's path.
std::filesystem::path write_numbered_report(const std::filesystem::path& folder,
                                            const GraphReport& report) {
  static std::atomic<int> runs = 0;  // a program may run several graphs
  create_directories(folder);
  while (true) {
    const int run = ++runs;
    const std::string suffix = run == 1 ? "" : fmt::format("-{}", run);
    std::filesystem::path page = folder / ("report" + suffix + ".html");
    const std::filesystem::path trace = folder / ("trace" + suffix + ".json");
    if (may_replace(page, starting_with(report_page_start)) &&
        may_replace(trace, starting_with(trace_start))) {
      write_text_file(page, to_html(report));
      write_file(trace, [&](std::ostream& out) { write_trace(out, report); });
      return page;
    }
  }
}

}  // namespace

bool is_trace_requested() {
  return is_switched_on(profile_variable) &&
         !is_one_of(environment(profile_variable), {"1", "true", "yes", "on"});
}

void write_requested_profile(const GraphReport& report) {
  if (!is_switched_on(profile_variable)) return;
  std::string text = to_text(report);
  if (is_trace_requested()) {
    const std::string folder = environment(profile_variable);
    try {
      text += fmt::format("The report is in {}.\n",
                          printable(write_numbered_report(folder, report).string()));
    } catch (const std::runtime_error&) {
      text += fmt::format("{}: cannot write to {}; name another folder\n", profile_variable,
                          printable(folder));
    }
  }
  std::fputs(for_terminal(text).c_str(), stderr);
}

}  // namespace millrace::detail
