#pragma once

// What the checkpoint's writer and its reader agree on (see docs/reference/runs.md).

#include <millrace/base/detail/hdf5.hpp>

namespace millrace::detail {

inline constexpr int checkpoint_version = 1;
inline constexpr const char* checkpoint_format = "millrace-checkpoint";
/// The attribute of each dataset that holds the CRC-32 of its bytes.
inline constexpr const char* checksum_attribute = "crc32";

/// Calls `visit(attribute, type, address)`. Needs the HDF5 lock.
template <class State, class Visit>
void for_each_counter(State& state, const Visit& visit) {
  visit("updates", H5T_NATIVE_INT64, &state.updates);
  visit("beta1_power", H5T_NATIVE_DOUBLE, &state.beta1_power);
  visit("beta2_power", H5T_NATIVE_DOUBLE, &state.beta2_power);
  visit("loss_scale", H5T_NATIVE_FLOAT, &state.loss_scale);
  visit("steps_at_scale", H5T_NATIVE_INT32, &state.steps_at_scale);
  visit("overflows_in_a_row", H5T_NATIVE_INT32, &state.overflows_in_a_row);
}

}  // namespace millrace::detail
