#pragma once

// What MPI has no call for, asked of the launcher through the PMIx library that Open MPI has
// loaded. With another MPI these do nothing.

namespace millrace::mpi {

/// Whether mpirun was told how to bind, from whatever host or file, or a wrapper has since bound
/// this process elsewhere. Call it once MPI has started.
bool has_chosen_binding();

/// Has the launcher kill all tasks and exit with `status`. Unlike `MPI_Abort` it works while MPI is
/// still starting.
void abort_job(int status);

}  // namespace millrace::mpi
