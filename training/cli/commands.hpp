#pragma once

#include <vector>

#include <millrace/training/command_line.hpp>

namespace millrace::cli {

/// Those that every app has. `apps` must outlive them.
std::vector<Command> commands_of(const std::vector<App>& apps);

}  // namespace millrace::cli
