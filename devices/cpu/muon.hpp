#pragma once

#include <cstdint>

#include <millrace/devices/cpu/scratch.hpp>
#include <millrace/devices/cpu/workers.hpp>
#include <millrace/devices/update_ops.hpp>

namespace millrace::cpu {

/// What an `ops::MuonUpdate` takes of `Slot::result` and of `Slot::work`, in floats.
struct MuonRoom {
  MuonRoom(const ops::MuonUpdate& op, int threads);

  std::int64_t seat = 0;  // each thread's part of `result`, while it has small matrices to itself
  std::int64_t result = 0;
  std::int64_t work = 0;
};

/// Its bits do not depend on the number of threads, since all replicas must get the same.
void update_matrices(const ops::MuonUpdate& op, Workers& workers, Scratch& scratch);

}  // namespace millrace::cpu
