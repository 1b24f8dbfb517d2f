#pragma once

#include <cstdint>

#include <millrace/stages/checkpoint.hpp>
#include <millrace/stages/replicas.hpp>
#include <millrace/stages/run_folder.hpp>

namespace millrace::detail {

/// For a graph in which an input stage has failed, and no stage has a state to save. The batches
/// before the fault have all been trained on, so this saves the replicas as they are, provided that
/// they are at `logged_step`. Returns whether it did, which a notice tells too.
bool save_last_step(const Replicas& replicas, std::int64_t logged_step, const RunFolder& folder,
                    const CheckpointOptions& options);

}  // namespace millrace::detail
