#pragma once

#include <memory>

#include <millrace/devices/ranks.hpp>

namespace millrace::cli {

/// From here on rank 0 prints the notices of all ranks, and what several have to say only once.
/// All ranks call it.
void print_notices_on_rank_0(const std::shared_ptr<Ranks>& ranks);

}  // namespace millrace::cli
