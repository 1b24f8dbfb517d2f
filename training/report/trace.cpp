#include <algorithm>
#include <cmath>
#include <map>
#include <ostream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <millrace/stages/detail/run_files.hpp>
#include <millrace/training/report.hpp>

namespace millrace {
namespace {

// A name may not be UTF-8.
std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// Microseconds, from whole nanoseconds, so that spans which touch do not overlap by rounding.
std::string trace_time(std::int64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

}  // namespace

void write_trace(std::ostream& out, const GraphReport& report) {
  out << detail::trace_start << (report.is_simulated ? ", with simulated devices" : "") << "\"}}";
  std::map<std::string, std::size_t> threads;
  for (const Span& span : report.spans) {
    const auto [thread, is_new] = threads.emplace(span.track, threads.size() + 2);
    if (is_new) {
      out << ",\n"
          << fmt::format(
                 R"({{"ph":"M","pid":1,"tid":{},"name":"thread_name","args":{{"name":{}}}}})",
                 thread->second, json_string(span.track));
    }
    const std::int64_t begin = std::max<std::int64_t>(std::llround(span.begin * 1e9), 0);
    const std::int64_t end = std::max<std::int64_t>(std::llround(span.end * 1e9), begin);
    out << ",\n"
        << fmt::format(R"({{"ph":"X","pid":1,"tid":{},"ts":{},"dur":{},"name":{}}})",
                       thread->second, trace_time(begin), trace_time(end - begin),
                       json_string(span.name));
  }
  out << "\n]}\n";
}

}  // namespace millrace
