#pragma once

#include <span>
#include <string>

namespace millrace::backend {

/// The cores that the calling thread may run on, as a character '0' or '1' for each.
std::string affinity_mask();

/// The cores for a rank whose mask is `own`, among the `masks` of all ranks of its host. `usable`
/// is below the mask's count if a container's quota, which those ranks share, allows no more.
int core_share(const std::string& own, std::span<const std::string> masks, int usable);

}  // namespace millrace::backend
