// The ranks of a launched job, and the loading of MPI if there are several.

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

namespace millrace {
namespace {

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

std::shared_ptr<Ranks> launched_ranks() {
  static const std::shared_ptr<Ranks> ranks = meet_launched_tasks();
  return ranks;
}

}  // namespace millrace
