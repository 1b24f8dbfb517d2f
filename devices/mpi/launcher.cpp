// Whether a launcher started this process, and the loading of MPI if it started several.

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <millrace/base/environment.hpp>
#include <millrace/base/error.hpp>
#include <millrace/devices/backend/library_folder.hpp>
#include <millrace/devices/mpi/binding.hpp>
#include <millrace/devices/mpi/launcher.hpp>
#include <millrace/devices/mpi/link.hpp>
#include <millrace/devices/mpi/process_info.hpp>

namespace millrace {
namespace {

std::atomic<const char*> stop_message = nullptr;

class LoneRank final : public Ranks {
 public:
  LoneRank() : Ranks(0, {"this host"}) {}

  std::string broadcast(std::string_view bytes, int /*root*/) override {
    return std::string(bytes);
  }
  std::vector<std::string> all_gather(std::string_view bytes) override {
    return {std::string(bytes)};
  }
  [[noreturn]] void abort(const std::string& message, int status) override {
    std::cout.flush();
    std::cerr << "millrace: " + message + "\n";
    _exit(status);
  }
};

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

/// MPI's libraries set signal handlers as they load and start: UCX for SIGHUP, PSM and libfabric
/// for SIGINT and SIGTERM. This object keeps the program's own, and what it ignores.
class KeptSignals {
 public:
  KeptSignals() {
    // These two would have the signals until MPI has started, which may take minutes.
    setenv("UCX_DEBUG_SIGNO", "0", 0);
    setenv("IPATH_NO_BACKTRACE", "1", 0);
    for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGPIPE, SIGXFSZ}) {
      sigaction(signal, nullptr, &actions_[signal]);
    }
  }
  KeptSignals(const KeptSignals&) = delete;
  KeptSignals& operator=(const KeptSignals&) = delete;
  ~KeptSignals() {
    for (const auto& [signal, action] : actions_) sigaction(signal, &action, nullptr);
  }

 private:
  std::map<int, struct sigaction> actions_;
};

[[noreturn]] void refuse_tasks(long tasks, const std::string& problem) {
  throw InputError(
      fmt::format("this is one of {} tasks, which cannot work together: {}. Or set "
                  "MILLRACE_MPI=0 to have each task work by itself",
                  tasks, problem));
}

Ranks& join_tasks(long tasks) {
  if (!is_in_environment("PMIX_RANK") && !is_in_environment("PMI_RANK")) {
    refuse_tasks(tasks, "the launcher offers MPI no way to meet; use srun --mpi=pmix, or mpirun");
  }
  const std::filesystem::path file = backend::library_folder() / "libmillrace_mpi.so";
  if (std::error_code ignored; !std::filesystem::exists(file, ignored)) {
    refuse_tasks(tasks, file.string() + " is missing; build Millrace with Open MPI installed");
  }
  const KeptSignals kept;
  // MPI's own plug-ins look its symbols up in the global scope.
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = library != nullptr ? dlsym(library, "millrace_mpi_join") : nullptr;
  if (entry == nullptr) {
    refuse_tasks(tasks, std::string(dlerror()) + "; put Open MPI's libraries on LD_LIBRARY_PATH");
  }
  Ranks& ranks = *reinterpret_cast<decltype(&millrace_mpi_join)>(entry)();
  if (ranks.size() != tasks) {
    refuse_tasks(tasks, fmt::format("MPI counts {}; use srun --mpi=pmix, or the mpirun of the MPI "
                                    "that Millrace was built with",
                                    ranks.size()));
  }
  return ranks;
}

std::shared_ptr<Ranks> meet_launched_tasks() {
  if (const long tasks = backend::launched_tasks(); tasks > 1) {
    return {&join_tasks(tasks), [](Ranks*) {}};
  }
  if (is_in_environment("OMPI_COMM_WORLD_SIZE") && !backend::asks_for_binding()) {
    backend::undo_default_binding();
  }
  return std::make_shared<LoneRank>();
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

std::shared_ptr<Ranks> launched_ranks() {
  static const std::shared_ptr<Ranks> ranks = meet_launched_tasks();
  return ranks;
}

}  // namespace millrace
