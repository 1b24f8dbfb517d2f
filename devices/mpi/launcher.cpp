// Whether a launcher started this process, and as one of how many tasks.

#include <atomic>
#include <csignal>
#include <cstdlib>

#include <unistd.h>

#include <millrace/base/environment.hpp>
#include <millrace/devices/mpi/launcher.hpp>
#include <millrace/devices/mpi/process_info.hpp>

namespace millrace {
namespace {

std::atomic<const char*> stop_message = nullptr;

/// 0 if it is not set.
long number_in_variable(const char* name) {
  return std::strtol(environment(name).c_str(), nullptr, 10);
}

/// The process that SLURM started as task 0, which may be far above this one; else 0. mpirun and
/// MPICH's mpiexec start tasks of their own from there.
pid_t first_slurm_task() {
  for (const char* name : {"SLURM_PROCID", "OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS"}) {
    if (number_in_variable(name) != 0) return 0;
  }
  return static_cast<pid_t>(number_in_variable("SLURM_TASK_PID"));
}

/// A batch script inherits the variables of the step that submitted it.
bool is_in_batch_script() {
  const std::string daemon = backend::words_of(backend::parent_of(first_slurm_task()), "cmdline");
  return daemon.starts_with("slurmstepd") && daemon.find(".batch") != std::string::npos;
}

}  // namespace

long backend::launched_tasks() {
  // mpirun may itself run under srun, so it comes first. SLURM_NTASKS would not do: a batch script
  // has it too.
  long tasks = 0;
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (tasks == 0) tasks = number_in_variable(name);
  }
  const bool is_alone = tasks <= 1 || !is_switched_on("MILLRACE_MPI", true) ||
                        is_typed_into_step() || is_in_batch_script();
  return is_alone ? 1 : tasks;
}

bool backend::is_typed_into_step() {
  // Only the task with the terminal leads a session. The steps that it starts inherit the variable.
  const pid_t task = first_slurm_task();
  if (task <= 0 || number_in_variable("SLURM_STEP_NUM_TASKS") <= 1 ||
      !is_in_environment("SLURM_PTY_PORT") || getsid(task) != task) {
    return false;
  }
  // Unlike a script, an interactive shell gives each command a process group. For one within $(),
  // it has Ctrl-Z ignored instead.
  struct sigaction on_ctrl_z{};
  sigaction(SIGTSTP, nullptr, &on_ctrl_z);
  return getpgrp() != task || on_ctrl_z.sa_handler == SIG_IGN;
}

void backend::ask_ranks_to_stop(const char* message) {
  stop_message = message;
}

const char* backend::request_to_stop() {
  return stop_message;
}

}  // namespace millrace
