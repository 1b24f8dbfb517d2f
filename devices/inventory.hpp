#pragma once

// What this machine has to compute with. Nothing here opens a device.

#include <string>
#include <utility>
#include <vector>

namespace millrace {

/// Pairs of a library's name and its version.
using Versions = std::vector<std::pair<std::string, std::string>>;

Versions cpu_library_versions();

// These throw `InputError`, with the cause and the cure, if there is no usable GPU.

Versions cuda_library_versions();
int gpu_count();
/// Whether the driver lets one GPU reach the other's memory.
bool has_peer_access(int gpu, int other);

}  // namespace millrace
