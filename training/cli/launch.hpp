#pragma once

// This process among the others that a launcher started.

#include <millrace/devices/ranks.hpp>
#include <millrace/training/options/values.hpp>

namespace millrace::cli {

/// Throws `InputError` if the ranks were given different commands.
void meet_ranks(const detail::Words& words);

/// Null until this process has met others.
Ranks* peers();

/// Only rank 0 prints.
bool leads();

/// For work that one process does: whether this is that one. It says so if there are others.
bool works_alone();

}  // namespace millrace::cli
