#pragma once

// Which cores a rank gets.
//
// By default mpirun binds a rank to one core, NUMA node or package, however many cores lie idle.
// Only that binding may be undone, and mpirun does not tell a rank in any one place which it has.

#include <span>
#include <string>

namespace millrace::backend {

/// Whether the binding is the user's choice, by what this host can see: the rank's own command,
/// and mpirun's command line and environment if mpirun runs here.
bool asks_for_binding();

/// Gives every thread all of mpirun's cores, if some would lie idle and the binding has the shape
/// of a default one. Call it before `usable_cores`, which counts only once.
void undo_default_binding();

/// The cores that the calling thread may run on, as a character '0' or '1' for each.
std::string affinity_mask();

/// The cores for a rank whose mask is `own`, among the `masks` of all ranks of its host. `usable`
/// is below the mask's count if a container's quota, which those ranks share, allows no more.
int core_share(const std::string& own, std::span<const std::string> masks, int usable);

}  // namespace millrace::backend
