#pragma once

// What a launcher has told this process, and how it ends with the others.

namespace millrace::backend {

/// The tasks that `launched_ranks` is going to meet, this one included. It loads nothing.
long launched_tasks();

/// Whether this command was typed into the shell of `srun -n N --pty bash`, with N above 1. It then
/// runs alone: the other tasks are shells too, and have not been given it.
bool is_typed_into_step();

/// Has every rank end through `std::quick_exit(75)` and save nothing, even while they are still
/// meeting. The first `message` is printed, and must last. Safe in a signal handler.
void ask_ranks_to_stop(const char* message);
/// That message, or null.
const char* request_to_stop();

}  // namespace millrace::backend
