#pragma once

#include <millrace/devices/device.hpp>
#include <millrace/models/training.hpp>
#include <millrace/stages/batch.hpp>

namespace millrace::detail {

/// Throws `OutOfMemory`, with the sizes and the cure, if the devices or the host lack room for the
/// replicas' state and batches. It allocates nothing, and leaves activations to the warm-up.
void check_model_room(const Devices& devices, const Training& training, const BatchShape& shape);

}  // namespace millrace::detail
