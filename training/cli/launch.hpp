#pragma once

// This process among the others that a launcher started.

#include <millrace/devices/ranks.hpp>
#include <millrace/training/cli/given_options.hpp>

namespace millrace::cli {

/// Throws `InputError` if the ranks were given different commands.
void meet_ranks(const Words& words);

/// Null until this process has met others.
Ranks* peers();

/// Only rank 0 prints.
bool leads();

}  // namespace millrace::cli
