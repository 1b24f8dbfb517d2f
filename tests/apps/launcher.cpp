#include "apps/launcher.hpp"

#include <chrono>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>

#include <catch2/catch_test_macros.hpp>

namespace millrace::testing {

namespace fs = std::filesystem;

namespace {

// mpirun listens on every interface, even where it has no other host to hear from.
Words isolation() {
  const Words words{"/usr/bin/env",
                    "PATH=/usr/sbin:/usr/bin:/sbin:/bin",
                    "unshare",
                    "--map-root-user",
                    "--net",
                    "sh",
                    "-c",
                    R"(ip link set lo up && exec "$@")",
                    "sh"};
  Words trial = words;
  trial.emplace_back("true");
  const Program tools;
  return tools.wait_for(tools.spawn(trial)).status == 0 ? words : Words{};
}

}  // namespace

Launcher::Launcher(const Program& millrace) : millrace_(&millrace) {
  if (!fs::exists(MPIRUN)) SKIP("needs Open MPI's mpirun, and Millrace built with it");
  static const Words isolated = isolation();
  wrapper = isolated;
}

pid_t Launcher::start(const Words& parts) const {
  Words words = wrapper;
  words.insert(
      words.end(),
      {"/usr/bin/env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + (*millrace_ / "").string(),
       "TMPDIR=" + (*millrace_ / "").string(), "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,sm",
       "OMPI_MCA_coll=basic,libnbc,self", "PRTE_MCA_plm=ssh", "PRTE_MCA_plm_ssh_agent=/bin/false",
       // Open MPI keeps memory to the end.
       "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0", MPIRUN, "--allow-run-as-root",
       "--timeout", "600"});
  if (oversubscribes) words.emplace_back("--oversubscribe");
  words.insert(words.end(), options.begin(), options.end());
  for (const std::string& part : parts) {
    if (&part != parts.data()) words.emplace_back(":");
    std::istringstream split(part);
    for (std::string word; split >> word;) {
      words.push_back(word == "millrace" ? MILLRACE_PROGRAM : word == "probe" ? RANK_PROBE : word);
    }
  }
  return millrace_->spawn(words);
}

Json Launcher::train(int ranks, const std::string& arguments, const std::string& out) const {
  CAPTURE(ranks, arguments);
  Json summary = (*this)({"-n " + std::to_string(ranks) + " millrace train --devices cpu --json " +
                          arguments + " --out " + out})
                     .json();
  CHECK(summary == Json::parse(millrace_->text_of(out + "/summary.json")));
  return summary;
}

Words errors_in(const Exit& exit) {
  Words errors;
  std::istringstream lines(exit.err);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("millrace: ")) errors.push_back(line);
  }
  return errors;
}

void wait_until(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(3);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) FAIL("what was awaited did not happen");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

std::vector<pid_t> ranks_of(const Program& millrace) {
  std::map<int, pid_t> found;
  for (const fs::path& process : fs::directory_iterator("/proc")) {
    std::error_code gone;
    if (!fs::equivalent(process / "cwd", millrace / "", gone) ||
        !fs::equivalent(process / "exe", MILLRACE_PROGRAM, gone)) {
      continue;
    }
    std::ifstream variables(process / "environ");
    for (std::string variable; std::getline(variables, variable, '\0');) {
      if (!variable.starts_with("OMPI_COMM_WORLD_RANK=")) continue;
      found[std::stoi(variable.substr(variable.find('=') + 1))] = std::stoi(process.filename());
    }
  }
  std::vector<pid_t> processes;
  processes.reserve(found.size());
  for (const auto& [rank, process] : found) processes.push_back(process);
  return processes;
}

}  // namespace millrace::testing
