#pragma once

#include <string>

#include <millrace/pipeline/report.hpp>

namespace millrace {

/// What limited the run, from the report's figures alone. `Graph::run` stores it in the report.
Verdict judge(const GraphReport& report);

/// The rate, how busy the devices were, and the report's verdict without its remarks.
std::string verdict_line(const GraphReport& report);

/// A table of the stages, one of the devices if there are any, and the whole verdict. With
/// MILLRACE_PROFILE in the environment, every run prints this on standard error.
std::string to_text(const GraphReport& report);

}  // namespace millrace
