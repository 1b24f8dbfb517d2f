#pragma once

// What the checkpoint's writer and its reader agree on (see docs/reference/runs.md).

#include <mutex>

#include <highfive/highfive.hpp>

#include <millrace/base/detail/hdf5_mutex.hpp>

namespace millrace::detail {

inline constexpr int checkpoint_version = 1;
inline constexpr const char* checkpoint_format = "millrace-checkpoint";
/// The attribute of each dataset that holds the CRC-32 of its bytes.
inline constexpr const char* checksum_attribute = "crc32";

/// HDF5 prints its errors unless told not to.
class Hdf5Turn {
  std::scoped_lock<std::mutex> lock_{backend::hdf5_mutex()};
  HighFive::SilenceHDF5 silence_;
};

template <class State, class Visit>
void for_each_counter(State& state, const Visit& visit) {
  visit("updates", state.updates);
  visit("beta1_power", state.beta1_power);
  visit("beta2_power", state.beta2_power);
  visit("loss_scale", state.loss_scale);
  visit("steps_at_scale", state.steps_at_scale);
  visit("overflows_in_a_row", state.overflows_in_a_row);
}

}  // namespace millrace::detail
