#pragma once

#include <optional>
#include <string>

#include <millrace/pipeline/report.hpp>

namespace millrace {

/// How a program that has one setting for all its parallel stages would raise that.
struct MoreThreads {
  /// As `Cure::text`.
  std::string text;
  int threads = 0;
};

/// What limited the run, from the report's figures alone. `Graph::run` stores it in the report.
/// `more` replaces the usual advice on threads and concurrency.
Verdict judge(const GraphReport& report, const std::optional<MoreThreads>& more = std::nullopt);

/// The rate, how busy the devices were, and the report's verdict without its remarks.
std::string verdict_line(const GraphReport& report);

/// A table of the stages, one of the devices if there are any, and the whole verdict. With
/// MILLRACE_PROFILE in the environment, every run prints this on standard error.
std::string to_text(const GraphReport& report);

}  // namespace millrace
