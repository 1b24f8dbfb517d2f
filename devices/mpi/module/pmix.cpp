#include <array>
#include <cstdint>
#include <cstdlib>
#include <string>

#include <dlfcn.h>
#include <unistd.h>

#include <millrace/base/environment.hpp>
#include <millrace/devices/mpi/module/pmix.hpp>
#include <millrace/devices/mpi/process_info.hpp>

namespace millrace::mpi {
namespace {

// Open MPI is packaged without PMIx's headers. These follow the PMIx standard's ABI.
struct PmixProcess {
  std::array<char, 256> job{};
  std::uint32_t rank = 0;
};
struct PmixValue {
  std::uint16_t type;
  char* text;
};
using PmixGet = int (*)(const PmixProcess*, const char*, const void*, std::size_t, PmixValue**);
using PmixAbort = int (*)(int, const char*, PmixProcess*, std::size_t);
constexpr std::uint32_t whole_job = UINT32_MAX - 1;
constexpr std::uint16_t text_type = 3;

/// Empty if there is none.
std::string launchers_text(std::uint32_t rank, const char* key) {
  const auto get = reinterpret_cast<PmixGet>(dlsym(RTLD_DEFAULT, "PMIx_Get"));
  const std::string job = environment("PMIX_NAMESPACE");
  if (get == nullptr || job.empty()) return "";
  PmixProcess process{.rank = rank};
  job.copy(process.job.data(), process.job.size() - 1);
  PmixValue* value = nullptr;
  if (get(&process, key, nullptr, 0, &value) != 0 || value->type != text_type) return "";
  const std::string text = value->text != nullptr ? value->text : "";
  std::free(value->text);
  std::free(value);
  return text;
}

}  // namespace

bool has_chosen_binding() {
  const std::string rank = environment("OMPI_COMM_WORLD_RANK");
  if (rank.empty()) return false;
  // mpirun marks its own choice, as in "CORE:IF-SUPPORTED".
  const std::string policy = launchers_text(whole_job, "pmix.bindto");
  if (policy.empty()) return false;
  if (policy.find("IF-SUPPORTED") == std::string::npos) return true;
  const std::string cpus = launchers_text(std::stoul(rank), "pmix.cpuset");  // "0-3", "hwloc:0-3"
  return !cpus.empty() &&
         cpus.substr(cpus.find(':') + 1) != backend::status_of(getpid(), "Cpus_allowed_list:");
}

void abort_job(int status) {
  if (const auto abort = reinterpret_cast<PmixAbort>(dlsym(RTLD_DEFAULT, "PMIx_Abort"))) {
    abort(status, "stopped by a signal", nullptr, 0);
  }
}

}  // namespace millrace::mpi
