// The cores that a rank has under the real mpirun.

#include <catch2/catch_test_macros.hpp>

#include "apps/launcher.hpp"

namespace millrace::testing {
namespace {

class Bindings {
 protected:
  Bindings() {
    mpirun_.oversubscribes = false;
    if (cpus_of("--bind-to core") == cpus_of("--bind-to none")) SKIP("needs two cores");
  }

  /// As "0-3", of a program that leaves its binding alone.
  std::string cpus_of(const std::string& words) const {
    return mpirun_({"-n 1 " + words + " sed -n s/^Cpus_allowed_list:.//p /proc/self/status"}).out;
  }
  std::string cores_with(const std::string& words) const {
    const Exit exit = mpirun_({"-n 1 " + words + " probe cores"});
    CAPTURE(words, exit.err);
    REQUIRE(exit.status == 0);
    return exit.out;
  }

  Program millrace_;
  Launcher mpirun_{millrace_};
};

TEST_CASE_METHOD(Bindings, "only mpirun's default binding is undone", "[ranks]") {
  const std::string whole = cores_with("--bind-to none");
  CHECK(cores_with("") == whole);
  CHECK(cores_with("--bind-to core") != whole);
}

TEST_CASE_METHOD(Bindings, "every way to choose a binding keeps it", "[ranks][.full]") {
  const std::string whole = cores_with("--bind-to none");
  const std::string first = std::to_string(std::stoi(cpus_of("")));
  for (const std::string& words :
       Words{"--map-by slot:PE=1", "--map-by core", "--cpu-set " + first, "--cpus-per-proc 1",
             "--prtemca hwloc_default_binding_policy core", "taskset -c " + first,
             "env taskset -c " + first}) {
    CAPTURE(words);
    CHECK(cores_with(words) != whole);
  }
  for (const char* words : {"--map-by node", "--map-by ppr:1:node", "env"}) {
    CAPTURE(words);
    CHECK(cores_with(words) == whole);
  }
  millrace_.environment = {"PRTE_MCA_hwloc_default_binding_policy=core"};
  CHECK(cores_with("") != whole);
}

}  // namespace
}  // namespace millrace::testing
