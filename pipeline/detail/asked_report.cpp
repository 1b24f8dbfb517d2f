#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <random>
#include <string>

#include <fmt/format.h>

#include <millrace/pipeline/detail/asked_report.hpp>
#include <millrace/pipeline/report_files.hpp>
#include <millrace/pipeline/verdict.hpp>

namespace millrace::detail {
namespace {

std::string profile_wish() {
  const char* wish = std::getenv("MILLRACE_PROFILE");
  return wish == nullptr || *wish == '\0' ? "0" : wish;
}

// Other bytes may be control codes, and the user knows the folder by the variable too.
std::filesystem::path folder_to_print() {
  const std::string folder = profile_wish();
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~'; };
  return std::ranges::all_of(folder, is_plain) ? folder : "$MILLRACE_PROFILE";
}

bool is_absent_or_starts_with(const std::filesystem::path& file, std::string_view mark) {
  std::error_code unseen;
  const std::filesystem::file_status status = symlink_status(file, unseen);
  if (!is_regular_file(status)) return !exists(status);
  std::string start(mark.size(), '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start == mark;
}

// Under a name of its own first, as every rank writes these files.
bool has_written_whole(const std::filesystem::path& file,
                       const std::function<void(std::ostream&)>& write) {
  const std::filesystem::path temporary =
      file.parent_path() /
      fmt::format(".{}.partial-{:08x}", file.filename().string(), std::random_device{}());
  std::ofstream out(temporary);
  write(out);
  out.close();
  const bool is_whole = out && std::rename(temporary.c_str(), file.c_str()) == 0;
  if (!is_whole) std::remove(temporary.c_str());
  return is_whole;
}

}  // namespace

bool environment_asks_for_trace() {
  return profile_wish() != "0" && profile_wish() != "1";
}

void give_asked_report(const GraphReport& report) {
  if (profile_wish() == "0") return;
  std::string text = to_text(report);
  if (environment_asks_for_trace()) {
    // A program may run several graphs.
    static std::atomic<int> runs = 0;
    const std::filesystem::path folder = profile_wish();
    std::filesystem::path page_file;
    std::filesystem::path trace_file;
    do {
      const int run = ++runs;
      const std::string suffix = run == 1 ? "" : fmt::format("-{}", run);
      page_file = folder / ("report" + suffix + ".html");
      trace_file = folder / ("trace" + suffix + ".json");
    } while (!is_absent_or_starts_with(page_file, report_page_start) ||
             !is_absent_or_starts_with(trace_file, trace_start));
    std::error_code ignored;
    create_directories(folder, ignored);
    const bool is_written =
        has_written_whole(page_file, [&](std::ostream& out) { out << to_html(report); }) &&
        has_written_whole(trace_file, [&](std::ostream& out) { write_trace(out, report); });
    const std::filesystem::path shown = folder_to_print();
    text += is_written
                ? "The report is in " + (shown / page_file.filename()).string() + ".\n"
                : "MILLRACE_PROFILE: cannot write to " + shown.string() + "; name another folder\n";
  }
  std::fputs(text.c_str(), stderr);
}

}  // namespace millrace::detail
