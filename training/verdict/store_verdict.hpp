#pragma once

// What the verdict says of a store that shards come from.

#include <string>

#include <millrace/training/verdict/offers.hpp>

namespace millrace::detail {

/// As "read waits for the store, which delivers 45 MB/s, while decode is busy 20% of the time".
std::string wait_for_store_text(const GraphReport& report, const StageReport& stage);

/// Sets `Verdict::bandwidth_to_feed`, and adds a remark on it.
void add_bandwidth_to_feed(GraphReport& report);

Offers store_offers(const StageReport& stage);

}  // namespace millrace::detail
